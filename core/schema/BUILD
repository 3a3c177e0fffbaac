load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "schema",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//proto:messages",
        "@env//:absl",
    ],
)
