load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "rankfold-worker",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//common:rpc",
        "//core/train",
        "//proto:worker_service",
        "//server/launch",
    ],
)
