load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "optim",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:messages",
        "//core/layers",
        "//kernels",
        "//kernels:passes",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
