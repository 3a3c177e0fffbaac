load("//tools/bazel:proto.bzl", "cc_protos")

package(default_visibility = ["//visibility:public"])

RPC = [
    "google/rpc/error_details.proto",
    "google/rpc/status.proto",
]

RPC_FILES = ["@env//:protos/" + path for path in RPC]

SPEC = [
    "rankfold/v1/job.proto",
    "rankfold/v1/plan.proto",
    "rankfold/v1/spec.proto",
]

API = ["rankfold/v1/training_service.proto"]

FILES = [
    "rankfold/internal/checkpoint.proto",
    "rankfold/internal/corpus.proto",
]

WORKER = ["rankfold/internal/worker_service.proto"]

SCORING = ["rankfold/internal/scoring.proto"]

cc_protos(
    name = "rpc_status",
    srcs = RPC_FILES,
    protos = RPC,
)

cc_protos(
    name = "messages",
    srcs = SPEC + API + FILES,
    imports = RPC_FILES,
    protos = SPEC + API + FILES,
    deps = [":rpc_status"],
)

cc_protos(
    name = "training_service",
    srcs = API,
    grpc = True,
    imports = SPEC + RPC_FILES,
    protos = API,
    deps = [":messages"],
)

cc_protos(
    name = "worker_messages",
    srcs = WORKER + SCORING,
    imports = SPEC + API + RPC_FILES,
    protos = WORKER + SCORING,
    deps = [":messages"],
)

cc_protos(
    name = "worker_service",
    srcs = WORKER,
    grpc = True,
    imports = SPEC + API + RPC_FILES,
    protos = WORKER,
    deps = [":worker_messages"],
)

cc_protos(
    name = "health_descriptor",
    srcs = ["grpc/health/v1/health.proto"],
    protos = ["grpc/health/v1/health.proto"],
    alwayslink = True,
)

cc_protos(
    name = "onnx",
    srcs = ["@env//:protos/onnx/onnx.proto"],
    protos = ["onnx/onnx.proto"],
)

# The generated code alone, for the linter.
filegroup(
    name = "sources",
    srcs = [
        ":messages_source",
        ":onnx_source",
        ":rpc_status_source",
        ":training_service_source",
        ":worker_messages_source",
        ":worker_service_source",
    ],
)
