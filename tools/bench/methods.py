"""Compares Rankfold's own methods, each as a real job."""

import argparse
import json
import sys
from pathlib import Path

from tools.bench.report import Figures, print_heading, run_json, verdict
from tools.bench.workload import TOKENS, write_prompted_workload, write_workload
from tools.server import PROGRAMS


def compare(spec: Path, work: str, methods: dict[str, str]) -> list[Figures]:
    """Runs the values of `methods`, prints them under its keys, and returns their results."""
    print(f"Running {len(methods)} jobs", file=sys.stderr)
    listed = ",".join(methods.values())
    runs = run_json(PROGRAMS / "rankfold", "compare", spec, "--methods", listed, "--json")["runs"]
    jobs = [run["job"] for run in runs]
    data = jobs[0]["plan"]["data"]
    if data["train_tokens"] != TOKENS * data["train_rows"]:
        sys.exit(f"some rows have fewer than {TOKENS} tokens")
    results = [job["result"] for job in jobs]
    print_heading(f"{work}, {TOKENS} tokens a row", results[0]["spec"])
    print("| | Step | Peak memory | Estimated |\n|---|--:|--:|--:|")
    for name, result in zip(methods, results, strict=True):
        step = f"{result['step_seconds']:.4f} s" if "step_seconds" in result else "not timed"
        peak, estimate = (result[f"{key}_memory_bytes"] / 2**20 for key in ("peak", "estimated"))
        print(f"| {name} | {step} | {peak:,.0f} MiB | {estimate:,.0f} MiB |")
    print()
    return results


def galore(folder: Path, arguments: argparse.Namespace) -> bool:
    spec = write_workload(folder, 1, 4 * arguments.steps, arguments.threads)
    plain = "galore+method.galore.rank=128"
    methods = {
        "CoMERA": f"comera+training.max_steps={40 * arguments.steps}",
        "GaLore, rank 128": plain,
        "The same, updating in the backward pass": f"{plain}+method.galore.update_in_backward=true",
    }
    own, *others = compare(spec, "encoder-6, batch 1", methods)
    ratios = [
        [other[key] / own[key] for key in ("step_seconds", "peak_memory_bytes")] for other in others
    ]
    speed, memory = map(min, zip(*ratios, strict=True))
    print(f"CoMERA is {speed:.1f}x faster and {memory:.1f}x smaller than the better of the two.")
    return verdict("6x faster and 12x smaller", speed >= 6 and memory >= 12)


def forward_only(folder: Path, arguments: argparse.Namespace) -> bool:
    spec = write_prompted_workload(folder, 64, arguments.threads)
    model = json.loads(spec.read_text())["model"]["pretrained"]
    names = ("dense", "low_rank_lr")
    full, own = compare(spec, f"{model}, batch 64", {name: name for name in names})
    share = own["peak_memory_bytes"] / full["peak_memory_bytes"]
    print(f"low_rank_lr peaks at {share:.1%} of full back-propagation's memory.")
    return verdict("At most 20%", share <= 0.2)
