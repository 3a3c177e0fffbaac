load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:cuda.bzl", "cuda_objects")
load("//tools/bazel:unity.bzl", "unity_library")

package(default_visibility = ["//tests:__subpackages__"])

PASS_HEADERS = [
    "adam_arguments.h",
    "dropout_rule.h",
    "gate_arguments.h",
    "number_formats.h",
    "matrix_view.h",
    "pass_arguments.h",
    "passes.h",
]

cc_library(
    name = "gpu_limits",
    hdrs = ["gpu_limits.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "passes",
    hdrs = PASS_HEADERS,
    visibility = ["//core:trainers"],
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
    # AVX-512 with and without BF16, AVX2, SSE4 and the SSE2 baseline. The others would add nothing.
    defines = ["HWY_DISABLED_TARGETS='(HWY_SSSE3|HWY_AVX3_DL|(HWY_AVX3_ZEN4-1))'"],
    deps = [
        ":passes",
        "@env//:absl",
        "@env//:highway",
        "@env//:openmp",
    ],
)

# The tests compile these for the host too.
filegroup(
    name = "cuda_sources",
    srcs = glob(["cuda/*.cc"]),
)

filegroup(
    name = "cuda_headers",
    srcs = glob(["cuda/*.h"]),
)

# What the GPU's operators share with the CPU's.
SHARED_HEADERS = [
    "library/library_kernels.h",
    "operators/adamw.h",
    "operators/views.h",
]

unity_library(
    name = "kernels",
    srcs = [
        "autocast.cc",
        "checked_kernels.cc",
        "dense_operators.cc",
        "fused_kernels.cc",
        "graph/replay_check.cc",
        "graph/step_runner.cc",
        "kernels.cc",
        "products.cc",
        "step_formats.cc",
        "stored_numbers.cc",
        "two_part.cc",
    ] + glob(
        [
            "library/*",
            "operators/*",
            "reference/*.cc",
        ],
        exclude = SHARED_HEADERS,
    ),
    hdrs = [
        "autocast.h",
        "checked_kernels.h",
        "dense_operators.h",
        "graph/accelerator.h",
        "graph/replay_check.h",
        "graph/replicas.h",
        "graph/step_runner.h",
        "graph/trainable.h",
        "kernels.h",
        "operators/devices.h",
        "products.h",
        "reference/adamw.h",
        "reference/hashes.h",
        "reference/reference_kernels.h",
        "step_formats.h",
        "stored_numbers.h",
        "two_part.h",
    ] + SHARED_HEADERS,
    visibility = ["//core:trainers"],
    deps = [
        ":cpu_passes",
        ":passes",
        "@env//:absl",
        "@env//:torch",
    ],
    # Nothing refers to the operators' registrations.
    alwayslink = True,
)

cc_library(
    name = "profile",
    srcs = ["graph/profile.cc"],
    hdrs = ["graph/profile.h"],
    copts = ["-O1"],
    visibility = ["//core:trainers"],
    deps = [
        ":kernels",
        "@env//:torch",
    ],
)

# A program also links the kernels: librankfold_cuda.so, or their sources for the host.
unity_library(
    name = "gpu_kernels",
    srcs = glob(
        ["gpu/*"],
        exclude = ["gpu/gpu_kernels.h"],
    ),
    hdrs = [
        "cuda/cuda_passes.h",
        "gpu/gpu_kernels.h",
    ],
    copts = ["-O1"],
    deps = [
        ":gpu_limits",
        ":kernels",
        ":passes",
        "@env//:torch",
    ],
)

cuda_objects(
    name = "cuda_objects",
    srcs = glob(["cuda/*.cu.cc"]),
    hdrs = glob(["cuda/*.h"]) + PASS_HEADERS + ["gpu_limits.h"],
)

# A library of its own, so that a machine with only nvcc can rebuild it.
cc_binary(
    name = "librankfold_cuda.so",
    srcs = [":cuda_objects"],
    linkopts = ["-Wl,-soname,librankfold_cuda.so"],
    linkshared = True,
    tags = ["manual"],
    deps = ["@cuda//:runtime"],
)

# A program links one of the next two, for OpenAccelerator.
cc_library(
    name = "no_accelerator",
    srcs = ["graph/no_accelerator.cc"],
    visibility = ["//core:trainers"],
    deps = [":kernels"],
    alwayslink = True,
)

cc_library(
    name = "cuda_accelerator",
    srcs = [
        "graph/cuda_accelerator.cc",
        "graph/nccl_replicas.cc",
        "graph/nccl_replicas.h",
        ":librankfold_cuda.so",
    ],
    linkopts = ["-Wl,-rpath,$$ORIGIN"],
    tags = ["manual"],
    visibility = ["//core:trainers"],
    deps = [
        ":gpu_kernels",
        ":kernels",
        "@cuda//:torch_cuda",
        "@env//:torch",
    ],
    alwayslink = True,
)
