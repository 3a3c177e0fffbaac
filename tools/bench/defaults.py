"""Training from scratch with default settings, beside a dense model of the same file size."""

import argparse
import gzip
import json
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from os import cpu_count
from pathlib import Path

from tools.bench.report import Figures, at_least, at_most, run_json, sets, verdict
from tools.bench.workload import link_data
from tools.server import PROGRAMS

FEW = 2000
# The results of each entry of `rankfold compare`, by seed.
Results = dict[str, list[Figures]]


@dataclass
class DataSet:
    task: str
    measure: str
    train: str
    eval: str | None = None
    settings: tuple[str, ...] = ()
    # By entry: the least mean of the measure, or the most of a loss.
    targets: dict[str, float] = field(default_factory=dict)
    entries: tuple[str, ...] = ("comera", "same_size")


TEXTS = ("text_classification", "accuracy")
WITH_DENSE = ("comera", "same_size", "dense")
DATA_SETS = {
    "banking77": DataSet(
        *TEXTS,
        *("banking77/train.csv", "banking77/test.csv"),
        settings=("method.comera.target_bytes=2MB",),
        targets={"comera": 0.885},
    ),
    "sst2": DataSet(
        *TEXTS,
        *("sst2/train.tsv", "sst2/dev.tsv"),
        settings=("data.tokenizer=vocab.txt",),
        targets={"comera": 0.82},
    ),
    "mnli": DataSet(*TEXTS, "mnli/train.jsonl.gz", "mnli/dev_matched.jsonl"),
    "rte": DataSet(*TEXTS, "rte/train.tsv", "rte/dev.tsv"),
    "criteo": DataSet(
        "click_prediction", "auc", "criteo/train.txt", targets={"comera": 0.747}, entries=WITH_DENSE
    ),
    "shakespeare": DataSet(
        *("causal_lm", "nats_per_byte", "tinyshakespeare/input.txt"),
        settings=("training.max_steps=1000",),
        targets={"comera": 1.70, "dense": 1.55},
        entries=WITH_DENSE,
    ),
    "code": DataSet("masked_lm", "loss", "cosqa_code/functions.jsonl", entries=WITH_DENSE),
}
LEAST_COMPRESSION = {"sst2": 40, "shakespeare": 4.2}


def write_few(source: Path, folder: Path, running_text: bool) -> Path:
    with (gzip.open if source.suffix == ".gz" else open)(source, "rt") as file:
        lines = file.readlines()
    header = [lines.pop(0)] if source.suffix == ".tsv" else []
    few = lines[:FEW] if running_text else random.Random(0).sample(lines, FEW)
    path = folder / f"few-{source.name.removesuffix('.gz')}"
    path.write_text("".join(header + few))
    return path


def write_spec(folder: Path, name: str, few: bool) -> Path:
    """It says what the data is, and leaves the model and its training to the defaults."""
    own = DATA_SETS[name]
    rows = folder / own.train
    data: Figures = {"train": str(rows)}
    if few:
        data["train"] = str(write_few(rows, folder, own.task == "causal_lm"))
    data |= {"eval": own.eval} if own.eval else {"holdout_last": True}
    if own.task.endswith("_lm"):
        data["tokenizer"] = "bytes"
    spec = {"task": own.task, "data": data, "resources": {"threads": 1, "device": "cpu"}}
    path = folder / f"{name}.json"
    path.write_text(json.dumps(spec))
    return path


def compare(spec: Path, entries: tuple[str, ...], settings: tuple[str, ...], seeds: int) -> Results:
    def with_seed(seed: int) -> list[Figures]:
        command = (PROGRAMS / "rankfold", "compare", spec, "--json", "--methods", ",".join(entries))
        runs = run_json(*command, *sets(*settings, f"training.seed={seed}"), accepted=(0, 4))
        return [run["job"]["result"] for run in runs["runs"]]

    with ThreadPoolExecutor(cpu_count()) as pool:
        by_seed = list(pool.map(with_seed, range(1, seeds + 1)))
    return {entry: [results[i] for results in by_seed] for i, entry in enumerate(entries)}


def print_rows(name: str, measure: str, results: Results) -> None:
    for entry, runs in results.items():
        first = runs[0]
        scores = ", ".join(f"{run['eval'][measure]:.4f}" for run in runs)
        baseline = first.get("baseline_eval", {}).get(measure, float("nan"))
        print(
            f"| {name} | {first['train_rows']:,} | {entry} | {scores} | {baseline:.4f}"
            f" | {first['model_bytes'] / 1e6:.2f} MB | {first['compression_ratio']:.1f}x"
            f" | {first['steps']:,} | {first['train_seconds']:.0f} s |",
            flush=True,
        )


def check(name: str, results: Results) -> list[bool]:
    own = DATA_SETS[name]
    means = {
        entry: statistics.mean(run["eval"][own.measure] for run in runs)
        for entry, runs in results.items()
    }
    sign = -1 if own.task.endswith("_lm") else 1
    met = [
        verdict(
            f"{name}, {entry}: {means[entry]:.4f} for a target of {target}",
            sign * (means[entry] - target) >= 0,
        )
        for entry, target in own.targets.items()
    ]
    if name in LEAST_COMPRESSION:
        ratio = min(run["compression_ratio"] for run in results["comera"])
        met.append(at_least(LEAST_COMPRESSION[name], ratio, f"smaller on {name}"))
    if name == "code":
        met.append(at_most(1.15, means["comera"] / means["dense"], "the dense loss on code"))
    return met


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    """`--only` takes the names of data sets, and with `few-` before them their cut versions."""
    link_data(folder, arguments.data)
    print("| Data | Rows | Model | By seed | Baseline | File | Smaller | Steps | Training |")
    print("|---|--:|---|--:|--:|--:|--:|--:|--:|")
    cut = [f"few-{name}" for name in DATA_SETS if name != "banking77"]
    done: dict[str, Results] = {}
    for part in arguments.only or [*DATA_SETS, *cut]:
        name = part.removeprefix("few-")
        own, few = DATA_SETS[name], part != name
        entries, settings = (("comera",), ()) if few else (own.entries, own.settings)
        done[part] = compare(write_spec(folder, name, few), entries, settings, arguments.seeds)
        print_rows(part, own.measure, done[part])
    sized = all(run["target_met"] for results in done.values() for run in results["comera"])
    met = [verdict("\nEvery run reaches its size target", sized)]
    for name, results in done.items():
        met += check(name, results) if name in DATA_SETS else []
    return all(met)
