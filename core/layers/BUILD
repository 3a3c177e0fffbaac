load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "layers",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/schema",
        "//kernels",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
