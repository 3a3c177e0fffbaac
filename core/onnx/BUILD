load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "onnx",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/data",
        "//core/plan",
        "//core/pretrained",
        "//core/schema",
        "//proto:messages",
        "//proto:onnx",
        "@env//:absl",
    ],
)
