load("//tools/bazel:unity.bzl", "unity_binary")

unity_binary(
    name = "rankfold-arrow",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//common:base",
        "@env//:absl",
        "@env//:arrow",
        "@env//:json",
        "@env//:simdjson",
    ],
)
