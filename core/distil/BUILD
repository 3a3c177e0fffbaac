load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "distil",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//core/data",
        "//core/layers",
        "//core/plan",
        "//core/tasks",
        "//core/tasks:runtimes",
        "//kernels",
        "//proto:messages",
        "@env//:torch",
    ],
)
