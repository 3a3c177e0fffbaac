"""Runs every linter on all code. With --fix, reformats first."""

import functools
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import layering

LOCAL_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)

# Parsing the libraries' headers is most of clang-tidy's time. So a source gets those of each group
# whose key it mentions precompiled. Each source is checked alone, though the build joins them.
HEAVY_HEADERS = {
    '"absl/': ["filesystem", "absl/status/statusor.h", "absl/strings/str_format.h"],
    '.pb.h"': ["rankfold/v1/job.pb.h"],
    "<ATen/": ["ATen/core/Tensor.h", "ATen/TensorOperators.h"],
    '"gtest/': ["gmock/gmock.h"],
}


def files(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns]
    listed = subprocess.check_output(command, text=True).splitlines()
    return [name for name in listed if Path(name).exists()]


def passes(*command: str) -> bool:
    print(f"lint: {' '.join(command[:2])}", flush=True)
    return subprocess.call(command) == 0


@functools.cache
def compiler_flags(real_cuda: bool) -> list[str]:
    """Makes clang-tidy see the headers that the environment's GCC sees."""
    probe = [os.environ["CXX"], "-xc++", "-E", "-v", os.devnull]
    output = subprocess.run(probe, capture_output=True, text=True, check=True).stderr
    search = output.split("<...> search starts here:")[1].split("End of search list")[0]
    # GCC's own headers come last, since only its omp.h is wanted.
    folders = sorted(search.split(), key=lambda path: Path(path, "xmmintrin.h").exists())
    cuda = os.environ["RANKFOLD_CUDA_PREFIX"]
    torch = os.environ["RANKFOLD_TORCH_PREFIX"]
    return [
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Wno-unused-parameter",
        "-Wno-missing-field-initializers",
        "-fopenmp",
        "-nostdlibinc",
        "-DHWY_COMPILE_ONLY_STATIC",
        "-I.",
        f"-isystem{cuda}/targets/x86_64-linux/include"
        if real_cuda
        else "-Itests/host_cuda/include",
        "-isystembazel-bin/proto",
        f"-isystem{sys.prefix}/include",
        # After the environment's, because it has an old Protocol Buffers.
        f"-isystem{torch}/torch/include",
        f"-isystem{torch}/torch/include/torch/csrc/api/include",
        f"-isystem{torch}/nvidia/nccl/include",
        f"-isystem{os.environ['RANKFOLD_ARROW_PREFIX']}/pyarrow/include",
        *(f"-isystem{path}" for path in folders if "c++" in path),
        *(f"-idirafter{path}" for path in folders if "c++" not in path),
    ]


def with_includes(source: str) -> list[str]:
    """A source and every file of the project that it includes."""
    found = [source]
    for name in found:
        for included in LOCAL_INCLUDE.findall(Path(name).read_text()):
            if included not in found and Path(included).exists():
                found.append(included)
    return found


def each_passes(name: str, sources: list[str], check: Callable[[str], str]) -> bool:
    """Skips a source that has passed with the same content, headers and settings."""
    print(f"lint: {name}", flush=True)
    settings = [".clang-tidy", *files("*.proto", "tools/env", "tests/host_cuda/include")]
    settings.append(__file__)
    cache = Path(os.environ["RANKFOLD_CACHE"], "lint")
    cache.mkdir(exist_ok=True)

    def source_passes(source: str) -> bool:
        inputs = [Path(file).read_bytes() for file in settings + with_includes(source)]
        stamp = cache / hashlib.sha256(repr((name, source, inputs)).encode()).hexdigest()
        faults = "" if stamp.exists() else check(source)
        print(faults, end="", flush=True)
        if not faults:
            stamp.touch()
        return not faults

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(source_passes, sources))
    return all(results)


class PrecompiledHeaders:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()

    def flags_for(self, source: str) -> list[str]:
        code = "".join(Path(file).read_text() for file in with_includes(source))
        groups = [headers for key, headers in HEAVY_HEADERS.items() if key in code]
        if not groups:
            return []
        text = "".join(f"#include <{header}>\n" for headers in groups for header in headers)
        header = self._folder / hashlib.sha256(text.encode()).hexdigest()
        compiled = header.with_suffix(".pch")
        with self._lock:
            if not compiled.exists():
                header.write_text(text)
                # Only the Clang of clang-tidy's own version writes what that can read.
                (clang,) = Path(sys.prefix, "bin").glob("clang++-*")
                options = ["-xc++-header", "-fpch-instantiate-templates", *compiler_flags(False)]
                subprocess.run([clang, *options, header, "-o", compiled], check=True)
        return ["-include-pch", str(compiled)]


def clang_tidy(precompiled: PrecompiledHeaders, source: str) -> str:
    real_cuda = source.endswith(("cuda_accelerator.cc", "nccl_replicas.cc"))
    flags = [*compiler_flags(real_cuda), *([] if real_cuda else precompiled.flags_for(source))]
    command = ["clang-tidy", "--quiet", source, "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return "" if done.returncode == 0 else f"{done.stdout or done.stderr}{source} failed\n"


def all_tidy() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        check = functools.partial(clang_tidy, PrecompiledHeaders(Path(folder)))
        return each_passes("clang-tidy", files("*.cc"), check)


def layers_hold() -> bool:
    print("lint: layering", flush=True)
    faults = layering.faults(layering.query_targets(), Path())
    for fault in faults:
        print(fault, flush=True)
    return not faults


def main(fix: bool) -> int:
    cpp = files("*.cc", "*.h", "*.proto")
    bazel = files("*BUILD", "*WORKSPACE", "*.bzl")
    if fix:
        passes("clang-format", "-i", *cpp)
        passes("buildifier", "-lint=fix", *bazel)
        passes("ruff", "check", "--fix", "--quiet")
        passes("ruff", "format")
    results = [
        passes("clang-format", "--dry-run", "--Werror", *cpp),
        passes("buildifier", "-mode=check", "-lint=warn", *bazel),
        passes("ruff", "check"),
        passes("ruff", "format", "--check"),
        passes("mypy", "--no-error-summary", *files("*.py", ":!tests")),
        passes("shellcheck", "--external-sources", "run", ".ci/run", *files("*.sh")),
        layers_hold(),
        all_tidy(),
    ]
    print("lint: passed" if all(results) else "lint: FAILED")
    return 0 if all(results) else 1


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--fix"]):
        sys.exit("Usage: ./run lint [--fix]")
    sys.exit(main(fix=len(sys.argv) > 1))
