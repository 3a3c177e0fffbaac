load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "phases",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/assess",
        "//core/data",
        "//core/distil",
        "//core/families",
        "//core/infer",
        "//core/io",
        "//core/methods",
        "//core/methods:rules",
        "//core/onnx",
        "//core/plan",
        "//core/pretrained",
        "//core/schema",
        "//core/train",
        "//kernels",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
