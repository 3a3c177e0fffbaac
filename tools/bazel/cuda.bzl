"""Exposes the environment of tools/env/cuda.txt as @cuda, and compiles kernels with its nvcc."""

_BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["compile.sh"])

cc_library(
    name = "runtime",
    hdrs = glob(["toolkit/**/*.h"]),
    includes = ["toolkit"],
    linkopts = [
        "-L{torch}/nvidia/cu13/lib",
        "-Wl,-rpath,{torch}/nvidia/cu13/lib",
        "-l:libcudart.so.13",
    ],
)

cc_library(
    name = "torch_cuda",
    hdrs = ["include/nccl.h"],
    includes = ["include"],
    linkopts = [
        "-L{torch}/nvidia/nccl/lib",
        "-Wl,-rpath,{torch}/nvidia/nccl/lib",
        "-Wl,--push-state,--no-as-needed,-ltorch_cuda,-lc10_cuda,-l:libnccl.so.2,--pop-state",
        # The driver's library may be absent.
        "-Wl,--allow-shlib-undefined",
    ],
    deps = [":runtime", "@env//:torch"],
)
"""

_COMPILE = """#!/bin/sh
exec '{base}/bin/python' "$1" '{prefix}/bin/nvcc' '{base}/bin/x86_64-conda-linux-gnu-g++' "$2" "$3"
"""

def _cuda_environment(ctx):
    prefix = ctx.os.environ.get("RANKFOLD_CUDA_PREFIX")
    if not prefix:
        fail("The CUDA environment is not active. Run `./run build --cuda`.")
    torch = ctx.os.environ["RANKFOLD_TORCH_PREFIX"]
    ctx.symlink(torch + "/nvidia/nccl/include/nccl.h", "include/nccl.h")
    ctx.symlink(prefix + "/targets/x86_64-linux/include", "toolkit")
    ctx.file("compile.sh", _COMPILE.format(base = ctx.os.environ["CONDA_PREFIX"], prefix = prefix))
    ctx.file("BUILD", _BUILD.format(torch = torch))

cuda_environment = repository_rule(
    implementation = _cuda_environment,
    environ = ["CONDA_PREFIX", "RANKFOLD_CUDA_PREFIX", "RANKFOLD_TORCH_PREFIX"],
    local = True,
)

def cuda_objects(name, srcs, hdrs):
    """Compiles CUDA sources for every supported architecture.

    Args:
      name: of the group of object files.
      srcs: the sources.
      hdrs: the project's headers that they include.
    """
    for source in srcs:
        native.genrule(
            name = source.replace("/", "_"),
            srcs = [source, "//tools:nvcc.py", "@cuda//:compile.sh"] + hdrs,
            outs = [source + ".pic.o"],
            cmd = "$(location @cuda//:compile.sh) $(location //tools:nvcc.py) $(location %s) $@" % source,
            tags = ["manual"],
        )
    native.filegroup(
        name = name,
        srcs = [source + ".pic.o" for source in srcs],
        tags = ["manual"],
    )
