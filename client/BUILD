load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "client",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//common:base",
        "//common:environment",
        "//common:hashed_file",
        "//common:http_request",
        "//common:local_token",
        "//common:messages",
        "//common:rpc",
        "//common:shards",
        "//proto:messages",
        "//proto:training_service",
        "@env//:absl",
        "@env//:grpc",
        "@env//:icu",
        "@env//:simdjson",
        "@env//:yaml",
    ],
)
