load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "train",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:trainers"],
    deps = [
        "//core/io",
        "//core/methods",
        "//core/models",
    ],
)
