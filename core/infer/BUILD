load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "infer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/data",
        "//core/io",
        "//core/methods",
        "//core/nn",
        "//core/plan",
        "//core/pretrained",
        "//core/schema",
        "//core/tasks",
        "//core/tasks:runtimes",
        "//kernels",
        "@env//:absl",
        "@env//:json",
        "@env//:torch",
    ],
)
