load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:messages",
        "//core/plan",
        "@env//:json",
        "@env//:pcre2",
        "@env//:simdjson",
        "@env//:zlib",
    ],
)
