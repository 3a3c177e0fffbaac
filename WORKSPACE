workspace(name = "rankfold")

load("//tools/bazel:cuda.bzl", "cuda_environment")
load("//tools/bazel:env.bzl", "pinned_environment")

# Bazel would download rules_cc; the native rules are all that Rankfold needs.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

pinned_environment(name = "env")

# Only `manual` targets use it, so a CPU build never needs it.
cuda_environment(name = "cuda")
