load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "families",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]) + ["families.inc"],
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/schema",
        "//proto:messages",
        "@env//:absl",
    ],
)
