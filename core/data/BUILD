load("//tools/bazel:unity.bzl", "unity_library")

unity_library(
    name = "data",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//common:base",
        "//common:messages",
        "//core/pretrained",
        "//proto:messages",
        "@env//:absl",
        "@env//:icu",
        "@env//:pcre2",
        "@env//:protobuf",
        "@env//:simdjson",
        "@env//:utf8proc",
        "@env//:zlib",
    ],
)
