load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "client",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//client:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//common:environment",
        "//common:http_request",
        "//common:local_token",
        "//common:rpc",
        "//proto:training_service",
        "@env//:icu",
        "@env//:simdjson",
        "@env//:yaml",
    ],
)
