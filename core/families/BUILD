load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "families",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]) + ["families.inc"],
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/schema",
        "//proto:messages",
        "@env//:absl",
    ],
)
