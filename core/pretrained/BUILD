load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "pretrained",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/families",
        "//core/schema",
        "//proto:messages",
        "@env//:absl",
    ],
)
