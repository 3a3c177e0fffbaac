load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "cluster",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:environment",
        "//common:http_request",
        "//server/launch",
        "@env//:absl",
        "@env//:json",
    ],
)
