load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "api",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:hashed_file",
        "//common:messages",
        "//common:rpc",
        "//common:shards",
        "//core/data",
        "//core/methods:rules",
        "//core/plan",
        "//core/tasks",
        "//proto:messages",
        "//proto:training_service",
        "//proto:worker_service",
        "//server/launch",
        "//server/scheduler",
        "//server/security",
        "//server/store",
        "//server/telemetry",
        "@env//:absl",
        "@env//:grpc",
    ],
)
