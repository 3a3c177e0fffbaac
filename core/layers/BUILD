load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "layers",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/schema",
        "//kernels",
        "//proto:messages",
        "@env//:absl",
        "@env//:torch",
    ],
)
