load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "passes",
    hdrs = [
        "dropout_rule.h",
        "matrix_view.h",
        "pass_arguments.h",
        "passes.h",
    ],
)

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
    deps = [
        ":passes",
        "@env//:absl",
        "@env//:highway",
        "@env//:openmp",
    ],
)

# The tests compile these for the host, and tools/lint.py with nvcc.
filegroup(
    name = "cuda_sources",
    srcs = glob(["cuda/*"]),
)

cc_library(
    name = "kernels",
    srcs = [
        "fused_kernels.cc",
        "reference/reference_kernels.cc",
    ] + glob(["operators/*"]),
    hdrs = [
        "kernels.h",
        "operators/devices.h",
    ],
    visibility = ["//core:trainers"],
    deps = [
        ":cpu_passes",
        "@env//:torch",
    ],
    # Nothing refers to the operators' registrations.
    alwayslink = True,
)
