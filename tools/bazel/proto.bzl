"""Generates C++ from .proto files with the environment's own protoc."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_PROTOC = "$(location @env//:bin/protoc) -Iproto -Iexternal/env/protos -Iexternal/env/include"

def cc_protos(name, protos, srcs, imports = [], grpc = False, deps = [], alwayslink = False):
    """A C++ library of generated messages, and of service stubs if `grpc`.

    Args:
      name: the library's name.
      protos: the files to compile, by their import paths.
      srcs: the same files, as labels.
      imports: labels of the files that they import.
      grpc: whether to generate services in place of messages.
      deps: the libraries of the imports.
      alwayslink: whether to link it even if nothing refers to it.
    """
    suffix = ".grpc.pb" if grpc else ".pb"
    stems = [proto.removesuffix(".proto") + suffix for proto in protos]
    output = "--cpp_out=$(RULEDIR)"
    if grpc:
        output = "--plugin=protoc-gen-grpc=$(location @env//:bin/grpc_cpp_plugin) --grpc_out=$(RULEDIR)"
    native.genrule(
        name = name + "_source",
        srcs = srcs + imports,
        outs = [stem + ending for stem in stems for ending in [".h", ".cc"]],
        cmd = " ".join([_PROTOC, output] + protos),
        tools = ["@env//:bin/protoc", "@env//:bin/grpc_cpp_plugin"],
    )
    cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        # Generated code is large and off every hot path.
        copts = ["-O1", "-w"],
        includes = ["."],
        alwayslink = alwayslink,
        deps = deps + ["@env//:grpc" if grpc else "@env//:protobuf"],
    )
