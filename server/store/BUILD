load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "store",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:hashed_file",
        "//common:messages",
        "//proto:messages",
        "//proto:worker_messages",
        "@env//:absl",
        "@env//:json",
        "@env//:protobuf",
        "@env//:sqlite",
    ],
)
