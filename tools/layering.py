"""Checks that C++ code includes only headers of its own target and of its direct dependencies.

Bazel's `layering_check` does the same, but needs Clang, and the build uses GCC. With visibility,
this keeps dependencies pointing one way, and LibTorch out of the server and the command.
"""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

INCLUDE = re.compile(r'^#include [<"]([^>"]+)[>"]', re.MULTILINE)

# By the first part of a header's path. All lie in one folder, so the compiler finds any of them.
LIBRARIES = {
    "ATen": "torch",
    "CLI": "cli11",
    "absl": "absl",
    "arrow": "arrow",
    "c10": "torch",
    "curl": "curl",
    "gmock": "gtest",
    "google": "protobuf",
    "grpc": "grpc",
    "grpcpp": "grpc",
    "gtest": "gtest",
    "httplib.h": "httplib",
    "hwy": "highway",
    "nlohmann": "json",
    "omp.h": "openmp",
    "openssl": "crypto",
    "parquet": "arrow",
    "pcre2.h": "pcre2",
    "prometheus": "prometheus",
    "simdjson.h": "simdjson",
    "sqlite3.h": "sqlite",
    "torch": "torch",
    "unicode": "icu",
    "utf8proc.h": "utf8proc",
    "yaml-cpp": "yaml",
    "zlib.h": "zlib",
}


@dataclass(frozen=True)
class Target:
    """Its files are paths from the workspace's root."""

    name: str
    sources: list[str]
    headers: list[str]
    dependencies: list[str]


def query_targets() -> list[Target]:
    command = ["bazel", "query", "//...", "--output=xml", "--noshow_progress"]
    rules = ElementTree.fromstring(subprocess.check_output(command)).findall("rule")
    groups = {
        rule.attrib["name"]: rule
        for rule in rules
        if rule.attrib["class"] == "filegroup" or rule.attrib["name"].endswith("_unity")
    }

    def labels(rule: ElementTree.Element, attribute: str) -> list[str]:
        return [label.attrib["value"] for label in rule.findall(f"list[@name='{attribute}']/label")]

    def paths(rule: ElementTree.Element, attribute: str) -> list[str]:
        return [
            file.removeprefix("//").replace(":", "/")
            for label in labels(rule, attribute)
            for file in (labels(groups[label], "srcs") if label in groups else [label])
        ]

    return [
        Target(rule.attrib["name"], paths(rule, "srcs"), paths(rule, "hdrs"), labels(rule, "deps"))
        for rule in rules
        if rule.attrib["class"].startswith("cc_")
    ]


def needs(targets: list[Target], root: Path) -> Iterator[tuple[Target, str, str, list[str]]]:
    """Each include that leaves its target: the file, the header, and the targets that have it."""
    owners: dict[str, list[str]] = {}
    for target in targets:
        for header in target.headers:
            owners.setdefault(header.removeprefix("proto/"), []).append(target.name)
    for target in targets:
        own = target.sources + target.headers
        # Generated files are not in the tree.
        for file in (name for name in own if (root / name).is_file()):
            for header in INCLUDE.findall((root / file).read_text()):
                if header in own:
                    continue
                if header in owners or (root / header).is_file():
                    yield target, file, header, owners.get(header, [])
                elif library := LIBRARIES.get(header.split("/")[0]):
                    yield target, file, header, [f"@env//:{library}"]


def faults(targets: list[Target], root: Path) -> list[str]:
    return [
        f"{file} includes {header}: add {owners[0]} to the deps of {target.name}"
        if owners
        else f"{file} includes {header}, which no target has in its hdrs"
        for target, file, header, owners in needs(targets, root)
        if not set(target.dependencies) & set(owners)
    ]
