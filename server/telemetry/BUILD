load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "telemetry",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:messages",
        "//proto:messages",
        "@env//:absl",
        "@env//:httplib",
        "@env//:prometheus",
    ],
)
