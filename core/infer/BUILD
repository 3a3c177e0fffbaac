load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "infer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//common:base",
        "//core/data",
        "//core/methods",
        "//core/nn",
        "//core/plan",
        "//core/tasks",
        "//core/tasks:runtimes",
        "@env//:absl",
        "@env//:torch",
    ],
)
