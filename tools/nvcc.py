"""Compiles a CUDA source, and fails if a kernel spills registers. Needs no GPU.

python nvcc.py NVCC HOST_COMPILER SOURCE OBJECT
"""

import re
import subprocess
import sys

# Machine code for Ampere, which Ada runs too, and for Hopper, and PTX for whatever comes later.
TARGETS = [
    *(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 90)),
    "-gencode=arch=compute_90,code=compute_90",
]

FLAGS = ["-std=c++20", "-O3", "--expt-relaxed-constexpr", "-x=cu", "--compile"]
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


def main(nvcc: str, host_compiler: str, source: str, output: str) -> str | None:
    command = [
        nvcc,
        f"--compiler-bindir={host_compiler}",
        "--compiler-options=-fPIC",
        "--Werror=all-warnings",
        "--resource-usage",
        *FLAGS,
        *TARGETS,
        "-I.",
        source,
        f"--output-file={output}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        return done.stdout + done.stderr
    return "\n".join(f"{source}: {fault}" for fault in faults_in(done.stderr)) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
