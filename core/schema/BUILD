load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "schema",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//proto:messages",
        "@env//:absl",
    ],
)
