"""Times a training step of encoder-6 in Rankfold and in two PyTorch baselines."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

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

Figures = dict[str, Any]


def run_json(*command: object, environment: dict[str, str] | None = None) -> Figures:
    variables = {key: value for key, value in os.environ.items() if key != "RANKFOLD_SERVER"}
    done = subprocess.run(
        [str(part) for part in command],
        env={**variables, **(environment or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    figures: Figures = json.loads(done.stdout)
    return figures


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


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=6, help="of a baseline; Rankfold takes 4x")
    parser.add_argument("--threads", type=int, help="default: every core")
    arguments = parser.parse_args()
    if arguments.steps < 3:
        parser.error("--steps must be at least 3, because two are warm-up")
    with tempfile.TemporaryDirectory() as folder:
        plan, results = compare(Path(folder), arguments)

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"encoder-6, batch {arguments.batch_size}, {TOKENS} tokens a row, dropout on, FP32")
    print(f"{plan['spec']['resources']['threads']} threads of {processor}\n")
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
    if arguments.batch_size != 32:
        return 0
    met = speed >= SPEED_TARGET and memory >= MEMORY_TARGET
    print(f"{SPEED_TARGET}x faster and {MEMORY_TARGET}x smaller: {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
