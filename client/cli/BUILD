load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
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
