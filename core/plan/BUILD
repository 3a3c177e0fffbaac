load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "plan",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:messages",
        "@env//:json",
    ],
)
