"""Exposes the libraries of the environment that ./run installs as @env."""

# Target name to the pkg-config modules that give its link flags.
_MODULES = {
    "absl": [
        "absl_cord",
        "absl_flat_hash_map",
        "absl_flat_hash_set",
        "absl_log",
        "absl_log_globals",
        "absl_log_initialize",
        "absl_check",
        "absl_random_random",
        "absl_statusor",
        "absl_str_format",
        "absl_strings",
        "absl_synchronization",
        "absl_time",
    ],
    "crypto": ["libcrypto"],
    "curl": ["libcurl"],
    "grpc": ["grpc++"],
    "gtest": ["gmock_main", "gmock", "gtest"],
    "highway": ["libhwy"],
    "icu": ["icu-uc"],
    "pcre2": ["libpcre2-8"],
    "prometheus": ["prometheus-cpp-core"],
    "protobuf": ["protobuf"],
    "simdjson": ["simdjson"],
    "sqlite": ["sqlite3"],
    "utf8proc": ["libutf8proc"],
    "yaml": ["yaml-cpp"],
    "zlib": ["zlib"],
}

# Libraries that ship no pkg-config file.
_LINK_FLAGS = {
    "cli11": [],
    "grpc_reflection": ["-lgrpc++_reflection"],
    "httplib": [],
    "json": [],
    "openmp": ["-lgomp"],
}

_HEADER = """
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(glob(["bin/*", "protos/**/*.proto"]))

cc_library(
    name = "base",
    includes = ["include"],
    hdrs = glob({headers}),
    linkopts = {linkopts},
)

# Not libtorch.so, which would load CUDA's libraries into every worker.
cc_library(
    name = "torch",
    includes = ["libtorch", "libtorch/torch/csrc/api/include"],
    hdrs = glob(["libtorch/**/*.h"]),
    linkopts = [
        "-L{torch}/lib",
        "-Wl,-rpath,{torch}/lib",
        "-Wl,--push-state,--no-as-needed,-ltorch_cpu,-lc10,--pop-state",
    ],
    deps = [":base"],
)

cc_library(
    name = "arrow",
    includes = ["libarrow"],
    hdrs = glob(["libarrow/**/*.h", "libarrow/**/*.hpp"]),
    linkopts = {arrow},
    deps = [":base"],
)
"""

_HEADER_FOLDERS = [
    "CLI",
    "absl",
    "curl",
    "gmock",
    "google",
    "grpc",
    "grpcpp",
    "gtest",
    "hwy",
    "nlohmann",
    "openssl",
    "prometheus",
    "unicode",
    "yaml-cpp",
]

def _link_flags(ctx, prefix, modules):
    result = ctx.execute(
        [prefix + "/bin/pkg-config", "--libs-only-l"] + modules,
        environment = {"PKG_CONFIG_PATH": "{0}/lib/pkgconfig:{0}/share/pkgconfig".format(prefix)},
    )
    if result.return_code:
        fail("pkg-config failed: " + result.stderr)
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _pinned_environment(ctx):
    prefix = ctx.os.environ.get("CONDA_PREFIX")
    if not prefix:
        fail("No build environment is active. Run Bazel as `./run bazel ...`.")
    ctx.symlink(prefix + "/include", "include")
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(prefix + "/bin/" + tool, "bin/" + tool)
    for name in ["status", "error_details"]:
        path = "google/rpc/%s.proto" % name
        ctx.symlink(prefix + "/lib/python3.12/site-packages/" + path, "protos/" + path)
    ctx.symlink(ctx.os.environ["RANKFOLD_ONNX_PREFIX"] + "/onnx/onnx.proto", "protos/onnx/onnx.proto")

    # PyTorch's other headers include an old Protocol Buffers.
    torch = ctx.os.environ["RANKFOLD_TORCH_PREFIX"] + "/torch"
    for folder in ["ATen", "c10", "torch"]:
        ctx.symlink(torch + "/include/" + folder, "libtorch/" + folder)

    arrow = ctx.os.environ["RANKFOLD_ARROW_PREFIX"] + "/pyarrow"
    ctx.symlink(arrow + "/include", "libarrow")
    arrow_libraries = [
        "-l:" + path.basename
        for path in ctx.path(arrow).readdir()
        if path.basename.startswith(("libarrow.so.", "libparquet.so."))
    ]

    build = _HEADER.format(
        arrow = ["-L" + arrow, "-Wl,-rpath," + arrow] + sorted(arrow_libraries),
        torch = torch,
        headers = ["include/*.h"] + ["include/%s/**" % folder for folder in _HEADER_FOLDERS],
        linkopts = ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix, "-Wl,--as-needed", "-pthread"],
    )
    flags = dict(_LINK_FLAGS)
    for name, modules in _MODULES.items():
        flags[name] = _link_flags(ctx, prefix, modules)
    for name, linkopts in flags.items():
        build += 'cc_library(name = "%s", linkopts = %s, deps = [":base"])\n' % (name, linkopts)
    ctx.file("BUILD", build)

pinned_environment = repository_rule(
    implementation = _pinned_environment,
    environ = ["CONDA_PREFIX", "RANKFOLD_ARROW_PREFIX", "RANKFOLD_ONNX_PREFIX", "RANKFOLD_TORCH_PREFIX"],
    local = True,
)
