load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "launch",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "@env//:absl",
        "@env//:protobuf",
    ],
)
