load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "optimizer_step",
    srcs = ["optimizer_step.cc"],
    deps = ["//kernels"],
)
