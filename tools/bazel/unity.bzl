"""Targets whose sources are compiled as one translation unit.

Nearly all of a small source's compile time goes to the libraries' headers, which are then parsed
once. In return, the names in a target's unnamed namespaces must differ from file to file.
"""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

def _joined(name, srcs):
    native.genrule(
        name = name + "_unity",
        srcs = [file for file in srcs if file.endswith(".cc")],
        outs = [name + "_unity.cc"],
        # Messages and debuggers then name the original files.
        cmd = """awk 'FNR == 1 { print "#line 1 \\"" FILENAME "\\"" } 1' $(SRCS) >$@""",
    )
    return [name + "_unity"] + [file for file in srcs if not file.endswith(".cc")]

def unity_library(name, srcs, **arguments):
    cc_library(name = name, srcs = _joined(name, srcs), **arguments)

def unity_binary(name, srcs, **arguments):
    cc_binary(name = name, srcs = _joined(name, srcs), **arguments)
