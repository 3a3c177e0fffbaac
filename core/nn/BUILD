load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "nn",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//core/data",
        "//core/layers",
        "//core/schema",
        "//kernels",
        "@env//:torch",
    ],
)
