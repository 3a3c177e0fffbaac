load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "io",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/data",
        "//core/families",
        "//core/layers",
        "//core/plan",
        "//core/pretrained",
        "//core/schema",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
