load("@rules_cc//cc:defs.bzl", "cc_binary")

package_group(
    name = "parts",
    packages = [
        "//server/...",
        "//tests/...",
    ],
)

cc_binary(
    name = "rankfold-server",
    srcs = [
        "main.cc",
        "serve.cc",
        "serve.h",
    ],
    visibility = ["//:__pkg__"],
    deps = [
        "//common:rpc",
        "//proto:health_descriptor",
        "//server/api",
        "@env//:cli11",
        "@env//:grpc_reflection",
    ],
)
