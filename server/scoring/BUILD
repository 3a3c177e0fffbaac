load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "scoring",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:messages",
        "//proto:worker_messages",
        "//server/launch",
        "@env//:absl",
    ],
)
