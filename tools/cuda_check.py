"""Compiles the CUDA kernels with nvcc, and reads its report. Needs no GPU."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

# Machine code for Ampere, Ada and Hopper, and PTX for whatever comes later.
TARGETS = [
    *(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86, 89, 90)),
    "-gencode=arch=compute_90,code=compute_90",
]

KERNEL = re.compile(r"Compiling entry function '(\w+)' for '(\w+)'")
USAGE = re.compile(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads")


def faults_in(report: str) -> list[str]:
    """The kernels that spill registers or keep a stack in local memory."""
    faults = []
    kernels = KERNEL.split(report)[1:]
    for name, target, text in zip(kernels[::3], kernels[1::3], kernels[2::3], strict=True):
        usage = USAGE.search(text)
        if usage is None or any(map(int, usage.groups())):
            faults.append(f"{name} for {target}: {usage[0] if usage else 'no report'}")
    return faults if kernels else ["the report names no kernel"]


def check(source: str) -> str:
    """Returns what is wrong with a source, or ""."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            os.environ["NVCC"],
            f"--compiler-bindir={os.environ['CXX']}",
            "-std=c++20",
            "--expt-relaxed-constexpr",
            "--Werror=all-warnings",
            "--resource-usage",
            *TARGETS,
            "-I.",
            "-x=cu",
            "--compile",
            source,
            f"--output-file={Path(folder, 'kernels.o')}",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        return done.stdout + done.stderr
    return "".join(f"{source}: {fault}\n" for fault in faults_in(done.stderr))
