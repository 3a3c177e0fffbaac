load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "report",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//client:__subpackages__"],
    deps = [
        "//common:base",
        "//common:messages",
        "//proto:messages",
        "@env//:absl",
        "@env//:json",
    ],
)
