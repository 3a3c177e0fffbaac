load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "infer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//core/data",
        "//core/io",
        "//core/methods",
        "//core/nn",
        "//core/plan",
        "//core/pretrained",
        "//core/schema",
        "//core/tasks",
        "//core/tasks:runtimes",
        "//kernels",
        "@env//:absl",
        "@env//:torch",
    ],
)
