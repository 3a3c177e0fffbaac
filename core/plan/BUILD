load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "plan",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/data",
        "//core/families",
        "//core/methods:rules",
        "//core/pretrained",
        "//core/schema",
        "//core/tasks",
        "//proto:messages",
        "@env//:absl",
        "@env//:protobuf",
    ],
)
