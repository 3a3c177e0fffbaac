"""What the benchmarks share: running a program or a job, and printing figures."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from tools.server import PROGRAMS

Figures = dict[str, Any]

MIB = 1 << 20
# Keeping freed memory is fastest and returning it is smallest.
MALLOC_KEEPS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
MALLOC_RETURNS = {"MALLOC_MMAP_THRESHOLD_": str(128 << 10)}


def run_json(
    *command: object, environment: dict[str, str] | None = None, accepted: tuple[int, ...] = (0,)
) -> Figures:
    variables = {key: value for key, value in os.environ.items() if key != "RANKFOLD_SERVER"}
    done = subprocess.run(
        [str(part) for part in command],
        env={**variables, **(environment or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode not in accepted:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    figures: Figures = json.loads(done.stdout)
    return figures


def run_module(name: str, *arguments: object, environment: dict[str, str]) -> Figures:
    """A baseline, in a process of its own."""
    return run_json(
        sys.executable, "-m", f"tools.bench.{name}", *arguments, environment=environment
    )


def sets(*settings: str) -> list[str]:
    return [f"--set={setting}" for setting in settings]


def plan_of(spec: Path, *settings: str) -> Figures:
    return run_json(PROGRAMS / "rankfold", "plan", spec, "--json", *sets(*settings))


def train(spec: Path, *settings: str, out: str = "model", programs: Path = PROGRAMS) -> Figures:
    """Runs a real job, and leaves its model beside the spec. It may miss its size target."""
    shutil.rmtree(spec.parent / out, ignore_errors=True)
    command = (programs / "rankfold", "run", spec, "--json", "--out", spec.parent / out)
    return run_json(*command, *sets(*settings), accepted=(0, 4))


def instructions() -> list[str]:
    """Those of this processor that decide the speed of a product."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return [name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if name in flags]


def has_bf16() -> bool:
    return any("bf16" in name for name in instructions())


def print_heading(work: str, spec: Figures) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    threads = spec["resources"]["threads"]
    print(f"\n{work}\n{threads} threads of {processor}, with {', '.join(instructions())}\n")


def verdict(target: str, met: bool) -> bool:
    print(f"{target}: {'met' if met else 'MISSED'}.", flush=True)
    return met


def at_least(target: float, ratio: float, meaning: str) -> bool:
    return verdict(f"{ratio:.2f}x {meaning}, for a target of {target:g}", ratio >= target)


def at_most(target: float, ratio: float, meaning: str) -> bool:
    return verdict(f"{ratio:.2f}x {meaning}, for a limit of {target:g}", ratio <= target)
