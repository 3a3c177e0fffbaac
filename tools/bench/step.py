"""Times a training step of encoder-6 in Rankfold and in PyTorch."""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from tools.bench.report import (
    MALLOC_KEEPS,
    MALLOC_RETURNS,
    MIB,
    Figures,
    at_least,
    has_bf16,
    plan_of,
    print_heading,
    run_module,
    train,
)
from tools.bench.workload import TOKENS, write_workload

ROUNDS = 3
COLLAGE = "precision=collage_plus"
STEP, PEAK = "step_seconds", "peak_memory_bytes"


def prepare(folder: Path, batch_size: int, steps: int, threads: int | None) -> tuple[Path, Figures]:
    spec = write_workload(folder, batch_size, steps, threads)
    plan = plan_of(spec)
    (folder / "plan.json").write_text(json.dumps(plan))
    if plan["data"]["train_tokens"] != TOKENS * plan["data"]["train_rows"]:
        sys.exit("Rankfold sees shorter rows than the baselines")
    return spec, plan


def baseline(folder: Path, model: str, mode: str, steps: int) -> Figures:
    """Its better time and its better memory, of malloc's two ways."""
    print(f"Running the {model} baseline, {mode}", file=sys.stderr)
    cache = {"TORCHINDUCTOR_CACHE_DIR": os.getenv("TORCHINDUCTOR_CACHE_DIR", str(folder / "cache"))}
    runs = [
        run_module("measure", folder, model, mode, steps, environment=malloc | cache)
        for malloc in (MALLOC_KEEPS, MALLOC_RETURNS)
    ]
    return {key: min(run[key] for run in runs) for key in runs[0]}


def in_turns(spec: Path, *variants: list[str]) -> list[Figures]:
    """The medians of jobs that take turns, so that the machine's drift is the same for all."""
    print(f"Running {len(variants) * ROUNDS} jobs", file=sys.stderr)
    rounds = [[train(spec, *settings)["result"] for settings in variants] for _ in range(ROUNDS)]
    return [
        {key: statistics.median(run[key] for run in runs) for key in (STEP, PEAK, "parameters")}
        for runs in zip(*rounds, strict=True)
    ]


def best(key: str, *results: Figures) -> float:
    return float(min(result[key] for result in results))


def print_table(plan: Figures, results: dict[str, Figures], dense: list[Figures]) -> None:
    batch = plan["spec"]["training"]["batch_size"]
    print_heading(f"encoder-6, batch {batch}, {TOKENS} tokens a row, dropout on", plan["spec"])
    print("| | Parameters | Step | Faster | Peak memory | Smaller |\n|---|--:|--:|--:|--:|--:|")
    for name, own in results.items():
        print(
            f"| {name} | {own['parameters']:,} | {own[STEP]:.4f} s "
            f"| {best(STEP, *dense) / own[STEP]:.1f}x | {own[PEAK] / MIB:,.0f} MiB "
            f"| {best(PEAK, *dense) / own[PEAK]:.1f}x |"
        )
    print()


def check_sizes(*results: Figures) -> None:
    if len({result["parameters"] for result in results}) > 1:
        sys.exit("a baseline does not have the size of Rankfold's model")


def dense_baselines(folder: Path, steps: int) -> dict[str, Figures]:
    """FP32 first. PyTorch's BF16 products are very slow without instructions for them."""
    modes = {"Dense PyTorch": "eager", "The same, compiled": "compiled"}
    fastest = "compiled"
    if has_bf16():
        fastest += "+bf16"
        modes["The same, with BF16 autocast too"] = fastest
    modes["The same, without dropout in attention"] = f"{fastest}+undropped"
    return {name: baseline(folder, "dense", mode, steps) for name, mode in modes.items()}


def batch_32(folder: Path, arguments: argparse.Namespace) -> list[bool]:
    steps = arguments.steps
    spec, plan = prepare(folder, 32, 3 * steps, arguments.threads)
    baselines = dense_baselines(folder, steps)
    dense = list(baselines.values())
    paper = [baseline(folder, "paper", mode, steps) for mode in ("eager", "compiled")]
    own_dense = train(spec, "method=dense", f"training.max_steps={steps}")["result"]
    comera = plan["spec"]["method"]["comera"]
    # Pruning slices the cores, so it leaves the very model that starts with these ranks.
    halved = [
        f"method.comera.{key}={comera[key] // 2}" for key in ("max_rank", "embedding_max_rank")
    ]
    threads = [[f"resources.threads={count}"] for count in (1, 2)]
    own, narrow, half, one, two = in_turns(spec, [], [COLLAGE], halved, *threads)
    check_sizes(own, *paper)
    check_sizes(own_dense, *dense)
    results = baselines | {
        "The paper's path in PyTorch, op by op": paper[0],
        "The paper's path, compiled": paper[1],
        "Rankfold's `dense`": own_dense,
        "Rankfold": own,
        "Rankfold under `collage_plus`": narrow,
        "Rankfold at half the ranks": half,
        "Rankfold on one thread": one,
    }
    print_table(plan, results, dense)
    fp32 = dense[:2]
    met = [
        at_least(10, best(STEP, *fp32) / own[STEP], "FP32 PyTorch's speed"),
        at_least(3, paper[0][STEP] / own[STEP], "the speed of the paper's path, op by op"),
        at_least(12, best(PEAK, *fp32) / own[PEAK], "less memory than FP32 PyTorch"),
        at_least(1.4, own[STEP] / half[STEP], "faster at half the ranks"),
        at_least(1.8, one[STEP] / two[STEP], "faster on two threads than on one"),
        at_least(1, best(STEP, *fp32) / own_dense[STEP], "FP32 PyTorch's speed for `dense`"),
    ]
    if not has_bf16():
        return [*met, at_least(0.9, own[STEP] / narrow[STEP], "`fp32`'s speed under COLLAGE")]
    return [
        *met,
        at_least(1.6, own[STEP] / narrow[STEP], "`fp32`'s speed under COLLAGE"),
        at_least(12, best(STEP, *dense) / narrow[STEP], "the fastest PyTorch's under COLLAGE"),
        at_least(15, best(PEAK, *dense) / narrow[PEAK], "less memory than any under COLLAGE"),
    ]


def batch_1(folder: Path, arguments: argparse.Namespace) -> list[bool]:
    spec, plan = prepare(folder, 1, 20 * arguments.steps, arguments.threads)
    baselines = dense_baselines(folder, 4 * arguments.steps)
    dense = list(baselines.values())
    own, narrow = in_turns(spec, [], [COLLAGE])
    print_table(plan, baselines | {"Rankfold": own, "Rankfold under `collage_plus`": narrow}, dense)
    return [at_least(12, best(STEP, *dense[:2]) / own[STEP], "FP32 PyTorch's speed")]


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    parts = [
        part for part in (batch_32, batch_1) if part.__name__ in (arguments.only or [part.__name__])
    ]
    met = [result for part in parts for result in part(folder, arguments)]
    return bool(met) and all(met)
