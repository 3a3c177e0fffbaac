load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "assess",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/data",
        "//core/tasks",
        "//core/tasks:runtimes",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
