load("//tools/bazel:unity.bzl", "unity_library")

RULES_SRCS = [
    "**/*rules.cc",
    "common/layer_patterns.cc",
    "registry.cc",
]

RULES_HDRS = [
    "**/*rules.h",
    "common/layer_patterns.h",
    "registry.h",
]

# What the server needs.
unity_library(
    name = "rules",
    srcs = glob(RULES_SRCS),
    hdrs = glob(RULES_HDRS) + ["methods.inc"],
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/pretrained",
        "//core/schema",
        "//proto:messages",
        "@env//:absl",
        "@env//:protobuf",
    ],
)

# What needs LibTorch.
unity_library(
    name = "methods",
    srcs = glob(
        ["**/*.cc"],
        exclude = RULES_SRCS,
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = RULES_HDRS,
    ),
    visibility = ["//core:trainers"],
    deps = [
        ":rules",
        "//common:base",
        "//common:messages",
        "//core/layers",
        "//core/optim",
        "//core/schema",
        "//kernels",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
