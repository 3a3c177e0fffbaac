load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "dropout_rule",
    hdrs = ["dropout_rule.h"],
)

# The CPU passes, which know only pointers and sizes.
cc_library(
    name = "cpu_passes",
    srcs = glob([
        "cpu/*.cc",
        "cpu/simd/*.cc",
    ]),
    hdrs = glob([
        "cpu/*.h",
        "cpu/simd/*.h",
    ]),
    copts = [
        "-O3",
        "-fno-math-errno",
        "-fopenmp",
    ],
    # AVX-512, AVX2, SSE4 and the SSE2 baseline. The others would add nothing.
    defines = ["HWY_DISABLED_TARGETS='(HWY_SSSE3|(HWY_AVX3-1))'"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":dropout_rule",
        "@env//:absl",
        "@env//:highway",
        "@env//:openmp",
    ],
)

cc_library(
    name = "kernels",
    srcs = [
        "fused_kernels.cc",
        "operators.cc",
        "operators.h",
        "reference/reference_kernels.cc",
    ] + glob(["cpu/operators/*"]),
    hdrs = ["kernels.h"],
    visibility = ["//core:trainers"],
    deps = [
        ":cpu_passes",
        ":dropout_rule",
        "@env//:torch",
    ],
    # Nothing refers to the operators' registrations.
    alwayslink = True,
)
