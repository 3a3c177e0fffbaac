"""The CoMERA paper's MNLI experiment: `encoder-6` at several sizes, beside a dense run."""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bench.report import Figures, at_least, at_most, train, verdict
from tools.bench.workload import link_data

SMALLEST_CORE_ENTRIES = 184_000
SMALLEST_COMPRESSION = 80


def run_job(folder: Path, arguments: argparse.Namespace, name: str, **own: Figures) -> Figures:
    """Prints a row of the table, and leaves the model in the folder `name`."""
    # The dense run goes on beside the others, so each has half of the cores.
    threads = arguments.threads or max(1, len(os.sched_getaffinity(0)) // 2)
    spec: Figures = {
        "task": "text_classification",
        "model": {"preset": "encoder-6"},
        "data": {"train": "mnli/train.jsonl.gz", "eval": "mnli/dev_matched.jsonl"},
        # Only the final model is evaluated.
        "training": {"epochs": 1, "eval_every_steps": 10**6},
        "resources": {"threads": threads, "device": "cpu"},
    }
    spec["model"] = own.pop("model", spec["model"])
    for section, settings in own.items():
        spec[section] = spec.get(section, {}) | settings
    if "preset" in spec["model"]:
        spec["data"]["tokenizer"] = "vocab.txt"
    if arguments.max_steps:
        spec["training"]["max_steps"] = arguments.max_steps
    path = folder / f"{name}.json"
    path.write_text(json.dumps(spec))
    result: Figures = train(path, out=name)["result"]
    print(
        f"| {name} | {result['eval']['accuracy']:.2%} | {result['model_bytes'] / 1e6:.1f} MB"
        f" | {result['compression_ratio']:.1f}x | {result['core_parameters']:,}"
        f" | {result.get('tensorised_compression_ratio') or 1:.0f}x"
        f" | {result['train_seconds']:.0f} s |",
        flush=True,
    )
    return result


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)

    def late(name: str, ratio: float) -> Figures:
        # The paper's rule, at a gate rate that these slow cores can follow.
        method = {"comera": {"target_ratio": ratio, "late_fraction": 1, "gate_learning_rate": 3e-3}}
        return run_job(folder, arguments, name, model={"pretrained": "early"}, method=method)

    print("| Training | Accuracy | Model | Smaller | Core entries | Their layers | Time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ThreadPoolExecutor(1) as pool:
        dense = pool.submit(run_job, folder, arguments, "dense", method={"dense": {}})
        method = {"comera": {"target_ratio": 1, "rank_control": "paper"}}
        early = run_job(folder, arguments, "early", method=method, training={"epochs": 4})
        smallest = late("smallest", SMALLEST_CORE_ENTRIES / early["core_parameters"])
        pruned = [smallest, late("late-0.5", 0.5), late("late-0.8", 0.8)]
    points = 100 * (smallest["eval"]["accuracy"] - dense.result()["eval"]["accuracy"])
    entries = smallest["core_parameters"] / SMALLEST_CORE_ENTRIES
    return all(
        [
            verdict("\nEvery run reaches its size", all(each["target_met"] for each in pruned)),
            at_least(SMALLEST_COMPRESSION, smallest["compression_ratio"], "smaller as a whole"),
            at_most(1, entries, "the paper's core entries"),
            verdict(f"{points:+.2f} points against dense, for a limit of -1", points >= -1),
        ]
    )
