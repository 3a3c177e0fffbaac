load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools/bazel:unity.bzl", "unity_library")

# All of a worker but its accelerator, so that each flavour only links it.
unity_library(
    name = "main",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tests:__pkg__"],
    deps = [
        "//common:base",
        "//common:environment",
        "//common:messages",
        "//common:rpc",
        "//core/phases",
        "//core/train",
        "//kernels",
        "//proto:worker_messages",
        "//proto:worker_service",
        "//server/launch",
        "@env//:absl",
        "@env//:grpc",
    ],
)

cc_binary(
    name = "rankfold-worker",
    visibility = ["//:__pkg__"],
    deps = [
        ":main",
        "//kernels:no_accelerator",
    ],
)

cc_binary(
    name = "rankfold-worker-cuda",
    tags = ["manual"],
    deps = [
        ":main",
        "//kernels:cuda_accelerator",
    ],
)
