load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "io",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/layers",
        "//core/plan",
        "//core/pretrained",
        "//core/schema",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
