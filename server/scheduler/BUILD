load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "scheduler",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/plan",
        "//proto:messages",
        "//server/launch",
        "//server/store",
        "//server/telemetry",
        "@env//:absl",
        "@env//:protobuf",
    ],
)
