load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:unity.bzl", "unity_library")

cc_library(
    name = "checkpoint_layout",
    srcs = ["checkpoint_layout.cc"],
    hdrs = ["checkpoint_layout.h"],
    visibility = ["//tests:__pkg__"],
    deps = [
        "//common:base",
        "//common:messages",
        "//proto:messages",
        "@env//:absl",
    ],
)

unity_library(
    name = "train",
    srcs = glob(
        ["*.cc"],
        exclude = ["checkpoint_layout.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["checkpoint_layout.h"],
    ),
    visibility = ["//core:trainers"],
    deps = [
        ":checkpoint_layout",
        "//common:base",
        "//common:environment",
        "//common:messages",
        "//core/assess",
        "//core/data",
        "//core/infer",
        "//core/layers",
        "//core/methods",
        "//core/methods:rules",
        "//core/nn",
        "//core/optim",
        "//core/plan",
        "//core/tasks",
        "//core/tasks:runtimes",
        "//kernels",
        "//kernels:profile",
        "//proto:messages",
        "@env//:absl",
        "@env//:json",
        "@env//:torch",
    ],
)
