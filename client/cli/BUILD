load("//tools/bazel:unity.bzl", "unity_binary")

unity_binary(
    name = "rankfold",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//client",
        "//client/report",
        "//common:base",
        "//common:environment",
        "//common:messages",
        "//common:rpc",
        "//proto:messages",
        "@env//:absl",
        "@env//:cli11",
        "@env//:json",
    ],
)
