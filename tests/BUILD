load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_testonly = True)

# The tests themselves are off every hot path, and compile much sooner so.
QUICK = ["-Og"]

cc_library(
    name = "support",
    hdrs = glob(["support/*.h"]),
    deps = [
        "//core/plan",
        "@env//:gtest",
    ],
)

cc_library(
    name = "kernel_cases",
    srcs = ["kernels/fused_kernels_test.cc"],
    hdrs = ["kernels/backends.h"],
    copts = QUICK,
    deps = [
        ":support",
        "//kernels",
    ],
    alwayslink = True,
)

cc_library(
    name = "simulated_gpu",
    srcs = [
        "simulated_gpu/simulated_gpu.cc",
        "simulated_gpu/simulated_group.cc",
        "simulated_gpu/tape.cc",
    ],
    hdrs = glob(["simulated_gpu/*.h"]),
    copts = QUICK,
    deps = ["//kernels"],
)

cc_binary(
    name = "simulated_worker",
    srcs = ["simulated_gpu/faulty_gpu.cc"],
    copts = QUICK,
    deps = [
        ":simulated_gpu",
        "//kernels:cpu_passes",
        "//server/worker:main",
    ],
)

cc_binary(
    name = "simulated_nvml.so",
    srcs = ["simulated_gpu/nvml.cc"],
    linkshared = True,
)

# Linking LibTorch is slow, so there are few test programs.
cc_test(
    name = "service_test",
    srcs = [
        "client/spec_file_test.cc",
        "core/corpus_test.cc",
        "core/fuzz_test.cc",
        "core/plan_test.cc",
        "core/readers_test.cc",
    ],
    copts = QUICK,
    deps = [
        ":support",
        "//client",
        "//core/data",
    ],
)

# Apart, so that the sanitizers' build is small.
cc_test(
    name = "server_test",
    srcs = glob([
        "server/*.cc",
        "server/*.h",
    ]),
    copts = QUICK,
    deps = [
        ":support",
        "//server/scheduler",
        "//server/security",
    ],
)

cc_binary(
    name = "faults.so",
    srcs = ["probes/faults.cc"],
    linkshared = True,
)

cc_test(
    name = "training_test",
    srcs = [
        "core/baselines_test.cc",
        "core/capture_test.cc",
        "core/checkpoint_test.cc",
        "core/comera_test.cc",
        "core/estimators_test.cc",
        "core/exchange_test.cc",
        "core/learner_test.cc",
        "core/savers_test.cc",
        "core/tensor_trains_test.cc",
        "kernels/cpu_backends.cc",
        "kernels/precision_test.cc",
        "kernels/step_runner_test.cc",
    ],
    copts = QUICK,
    deps = [
        ":kernel_cases",
        ":simulated_gpu",
        "//core/train",
        "//kernels:cpu_passes",
    ],
)

cc_test(
    name = "cuda_on_host_test",
    srcs = [
        "kernels/cuda_backends.cc",
        "kernels/host_cuda_test.cc",
        "//kernels:cuda_sources",
    ] + glob(["host_cuda/**"]),
    copts = [
        "-Itests/host_cuda/include",
        "-O1",
        "-Wno-unknown-pragmas",
        "-fsanitize=address",
    ],
    linkopts = ["-fsanitize=address"],
    deps = [
        ":kernel_cases",
        "//kernels:passes",
    ],
)

cc_binary(
    name = "encode",
    srcs = ["probes/encode.cc"],
    copts = QUICK,
    deps = ["//core/data"],
)

cc_binary(
    name = "logits",
    srcs = ["probes/logits.cc"],
    copts = QUICK,
    deps = [
        ":support",
        "//core/train",
    ],
)

cc_binary(
    name = "gradients",
    srcs = ["probes/gradients.cc"],
    copts = QUICK,
    deps = [
        ":support",
        "//core/train",
    ],
)
