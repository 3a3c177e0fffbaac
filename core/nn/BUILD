load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "nn",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//core/data",
        "//core/layers",
        "//core/schema",
        "@env//:torch",
    ],
)
