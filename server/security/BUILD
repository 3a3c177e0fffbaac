load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "security",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:local_token",
        "//common:messages",
        "//common:rpc",
        "@env//:absl",
        "@env//:crypto",
        "@env//:grpc",
    ],
)
