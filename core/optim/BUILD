load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "optim",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/layers",
        "//kernels",
        "//kernels:passes",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
