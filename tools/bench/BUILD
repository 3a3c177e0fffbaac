load("@rules_cc//cc:defs.bzl", "cc_binary")

[cc_binary(
    name = name,
    srcs = [
        name + ".cc",
        "timing.h",
    ],
    deps = [
        "//kernels",
        "@env//:absl",
        "@env//:torch",
    ],
) for name in [
    "kernel_rates",
    "optimizer_step",
]]
