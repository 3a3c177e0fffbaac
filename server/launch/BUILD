load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "launch",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//server:parts"],
    deps = [
        "//common:base",
        "@env//:absl",
    ],
)
