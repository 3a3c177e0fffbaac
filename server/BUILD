load("//tools/bazel:unity.bzl", "unity_binary")

package_group(
    name = "parts",
    packages = [
        "//server/...",
        "//tests/...",
    ],
)

unity_binary(
    name = "rankfold-server",
    srcs = [
        "backend.cc",
        "backend.h",
        "main.cc",
        "serve.cc",
        "serve.h",
    ],
    visibility = ["//:__pkg__"],
    deps = [
        "//common:base",
        "//common:environment",
        "//common:hashed_file",
        "//common:messages",
        "//common:rpc",
        "//proto:health_descriptor",
        "//server/api",
        "//server/cluster",
        "//server/launch",
        "//server/scheduler",
        "//server/scoring",
        "//server/security",
        "//server/store",
        "//server/telemetry",
        "@env//:absl",
        "@env//:cli11",
        "@env//:grpc",
        "@env//:grpc_reflection",
    ],
)
