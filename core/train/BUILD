load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "train",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/assess",
        "//core/data",
        "//core/infer",
        "//core/layers",
        "//core/methods",
        "//core/methods:rules",
        "//core/nn",
        "//core/optim",
        "//core/plan",
        "//core/tasks",
        "//core/tasks:runtimes",
        "//kernels",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
