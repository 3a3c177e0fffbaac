"""Times a training step of encoder-6 in Rankfold and in two PyTorch baselines."""

import argparse
import json
import sys
from pathlib import Path

from tools.bench.report import Figures, print_heading, run_json, verdict
from tools.bench.workload import TOKENS, write_workload
from tools.server import PROGRAMS

# Against dense PyTorch, at batch 32.
SPEED_TARGET = 5
MEMORY_TARGET = 6

# Keeping freed memory is fastest and returning it is smallest, so a baseline runs under both.
MALLOC_SETTINGS = (
    {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)},
    {"MALLOC_MMAP_THRESHOLD_": str(128 << 10)},
)


def run_baseline(folder: Path, name: str, steps: int) -> Figures:
    print(f"Running the {name} baseline", file=sys.stderr)
    runs = [
        run_json(sys.executable, "-m", "tools.bench.measure", folder, name, steps, environment=env)
        for env in MALLOC_SETTINGS
    ]
    return {key: min(run[key] for run in runs) for key in runs[0]}


def compare(folder: Path, arguments: argparse.Namespace) -> tuple[Figures, dict[str, Figures]]:
    spec = write_workload(folder, arguments.batch_size, 4 * arguments.steps, arguments.threads)
    plan = run_json(PROGRAMS / "rankfold", "plan", spec, "--json")
    (folder / "plan.json").write_text(json.dumps(plan))
    if plan["data"]["train_tokens"] != TOKENS * plan["data"]["train_rows"]:
        sys.exit("Rankfold sees shorter rows than the baselines")
    dense = run_baseline(folder, "dense", arguments.steps)
    paper = run_baseline(folder, "paper", arguments.steps)
    print("Running Rankfold", file=sys.stderr)
    own = run_json(PROGRAMS / "rankfold", "run", spec, "--out", folder / "out", "--json")["result"]
    if (dense["parameters"], paper["parameters"]) != (own["dense_parameters"], own["parameters"]):
        sys.exit("the baselines do not have the size of Rankfold's model")
    return plan, {"Dense PyTorch": dense, "The paper's path in PyTorch": paper, "Rankfold": own}


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    plan, results = compare(folder, arguments)
    work = f"encoder-6, batch {arguments.batch_size}, {TOKENS} tokens a row, dropout on, FP32"
    print_heading(work, plan["spec"])
    print("| | Parameters | Step | Faster | Peak memory | Smaller |\n|---|--:|--:|--:|--:|--:|")
    dense = results["Dense PyTorch"]
    for name, figures in results.items():
        speed = dense["step_seconds"] / figures["step_seconds"]
        memory = dense["peak_memory_bytes"] / figures["peak_memory_bytes"]
        print(
            f"| {name} | {figures['parameters']:,} | {figures['step_seconds']:.3f} s "
            f"| {speed:.1f}x | {figures['peak_memory_bytes'] / 2**20:,.0f} MiB | {memory:.1f}x |"
        )
    print(f"\nThe plan estimated {plan['estimated_memory_bytes'] / 2**20:,.0f} MiB for Rankfold.")
    return arguments.batch_size != 32 or verdict(
        f"{SPEED_TARGET}x faster and {MEMORY_TARGET}x smaller",
        speed >= SPEED_TARGET and memory >= MEMORY_TARGET,
    )
