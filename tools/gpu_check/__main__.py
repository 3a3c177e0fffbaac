"""Checks the CUDA kernels and graphs, then times encoder-6 beside dense PyTorch."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

from tools.gpu_check import dense
from tools.gpu_check.build import build

# Against dense PyTorch, at the largest batch.
SPEED_TARGET = 4


def run_checks(program: Path, operands: str, batches: list[int]) -> tuple[bool, list[Any]]:
    """Prints each check. Returns whether all passed, and the timings."""
    command = [str(program), operands, *map(str, batches)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    passed = done.returncode == 0
    for line in lines:
        if "check" in line:
            good = line["error"] <= line["tolerance"]
            passed &= good
            print(
                f"{'ok    ' if good else 'FAILED'} {operands} {line['check']}: "
                f"error {line['error']:.1e}, tolerance {line['tolerance']:.1e}"
            )
    return passed, [line | {"operands": operands} for line in lines if "batch" in line]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run gpu-check", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="a tiny model on the tests' stand-ins")
    parser.add_argument("--build-only", action="store_true", help="compile and link; needs no GPU")
    arguments = parser.parse_args()
    gpu = not arguments.cpu
    if gpu and not arguments.build_only and not torch.cuda.is_available():
        parser.error("this PyTorch sees no GPU; use --cpu to try the check without one")

    cache = Path(os.environ.get("RANKFOLD_CACHE") or Path.home() / ".cache" / "rankfold")
    print("Compiling", file=sys.stderr)
    program = build(gpu, cache / "gpu-check")
    if arguments.build_only:
        return 0
    batches = [1, 32, 128] if gpu else [1]
    results = [run_checks(program, operands, batches) for operands in ("tf32", "bf16")]
    if not all(passed for passed, _ in results):
        print("A check FAILED.")
        return 1

    name = torch.cuda.get_device_name() if gpu else "Stand-ins on a CPU, whose figures mean nothing"
    print(f"\n{name}, PyTorch {torch.__version__}\n")
    print("| Batch | Operands | Step | Dense step | Faster | Peak memory | Dense peak |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    speeds = {}
    for timings in zip(*(timings for _, timings in results), strict=True):
        seconds, peak = dense.measure(timings[0], gpu)
        for own in timings:
            speed = speeds[own["operands"]] = seconds / own["step_seconds"]
            print(
                f"| {own['batch']} | {own['operands']} | {1e3 * own['step_seconds']:.2f} ms "
                f"| {1e3 * seconds:.2f} ms | {speed:.1f}x | {own['peak_bytes'] / 2**20:,.0f} MiB "
                f"| {peak / 2**20:,.0f} MiB |"
            )
    if not gpu:
        return 0
    # Jobs use TF32.
    met = speeds["tf32"] >= SPEED_TARGET
    print(f"\n{SPEED_TARGET}x faster at batch {batches[-1]}: {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
