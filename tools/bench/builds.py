"""Times FP32 steps of this build against those of another, such as release 0.1.0."""

import argparse
import statistics
import sys
from pathlib import Path

from tools.bench.report import at_least, plan_of, print_heading, train
from tools.bench.workload import draw_rows, write_job, write_workload
from tools.server import PROGRAMS

ROUNDS = 5


def speed_up(spec: Path, work: str, other: Path) -> float:
    """Of the medians of jobs that take turns, so that the machine's drift is the same for both."""
    rounds = [
        [train(spec, programs=build)["result"]["step_seconds"] for build in (other, PROGRAMS)]
        for _ in range(ROUNDS)
    ]
    theirs, own = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    plan = plan_of(spec)
    tokens = plan["data"]["train_tokens"] / plan["data"]["train_rows"]
    print_heading(f"{work}, {tokens:.0f} tokens a row", plan["spec"])
    print(f"{1e3 * own:.1f} ms against {1e3 * theirs:.1f} ms: {theirs / own:.2f}x")
    return float(theirs / own)


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    if arguments.against is None:
        sys.exit("Pass --against, with the folder that has another build's programs.")
    other, steps, threads = arguments.against.resolve(), arguments.steps, arguments.threads
    met = []
    for batch, count, target in ((32, steps, 1.25), (1, 10 * steps, 1.6)):
        spec = write_workload(folder, batch, count, threads)
        ratio = speed_up(spec, f"encoder-6, batch {batch}", other)
        met.append(at_least(target, ratio, "the other build's speed"))
    spec = write_job(
        folder,
        draw_rows(60, 2000),
        threads,
        method={"comera": {"target_ratio": 1, "gate_learning_rate": 1e-3}},
        training={"batch_size": 32, "max_steps": 40 * steps},
    )
    speed_up(spec, "The default model, batch 32", other)
    return all(met)
