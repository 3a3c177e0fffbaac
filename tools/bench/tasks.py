"""The examples for tagging, several labels and instructions, against transformers and PEFT."""

import argparse
import json
import os
import random
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

from tools.bench.report import MALLOC_KEEPS, Figures, at_most, run_json, run_module, sets, verdict
from tools.bench.shrink import MINILM
from tools.bench.workload import link_data
from tools.server import PROGRAMS, ROOT


def result_of(*arguments: str, out: str, threads: int) -> Figures:
    options = ("--out", out, "--overwrite", "--json", *sets(f"resources.threads={threads}"))
    result: Figures = run_json(PROGRAMS / "rankfold", *arguments, *options)["result"]
    return result


def example(name: str, threads: int, *settings: str) -> Figures:
    shutil.copy(ROOT / "examples" / f"{name}.yaml", ".")
    return result_of("run", f"{name}.yaml", *sets(*settings), out=name, threads=threads)


def entities(threads: int, seeds: int) -> bool:
    own, theirs = [], []
    for seed in range(1, seeds + 1):
        result = example("entities", threads, f"training.seed={seed}")
        other = run_module("task_baselines", "entities", environment=MALLOC_KEEPS)
        own.append(result["eval"]["entity_f1"])
        theirs.append(other["entity_f1"])
        print(
            f"Seed {seed}: entity F1 {own[-1]:.4f} in {result['train_seconds']:.0f} s; "
            f"transformers {theirs[-1]:.4f} in {other['seconds']:.0f} s; "
            f"a table of words {result['baseline_eval']['entity_f1']:.4f}",
            flush=True,
        )
    gap = statistics.mean(theirs) - statistics.mean(own)
    return verdict(f"{gap:.4f} below transformers, for a target of 0.02", gap <= 0.02)


def _reaches(least: float, name: str, result: Figures) -> bool:
    own, linear = result["eval"], result["baseline_eval"]
    return verdict(
        f"{name}: micro F1 {own['micro_f1']:.4f} and macro F1 {own['macro_f1']:.4f} "
        f"(linear: {linear['micro_f1']:.4f} and {linear['macro_f1']:.4f}), for a target of {least}",
        own["micro_f1"] >= least,
    )


def emotions(threads: int, seeds: int) -> bool:
    return _reaches(0.55, "Dense", example("emotions", threads))


def emotions_shrunk(threads: int, seeds: int) -> bool:
    files = ("goemotions/train.tsv", "--eval", "goemotions/dev.tsv")
    options = ("--task=multi_label_classification", *sets("data.column_names=text,labels,id"))
    job = ("shrink", MINILM, *files, "--size=3MB", *options)
    return _reaches(0.53, "3 MB", result_of(*job, out="emotions-shrunk", threads=threads))


def instructions(threads: int, seeds: int) -> bool:
    """Both sides hold out the same tenth."""
    rows = json.loads(Path("instructions/instruction-data.json").read_text())
    random.Random(0).shuffle(rows)
    Path("train.json").write_text(json.dumps(rows[len(rows) // 10 :]))
    Path("eval.json").write_text(json.dumps(rows[: len(rows) // 10]))
    shutil.copy(ROOT / "examples/instructions.yaml", ".")
    job = ("run", "instructions.yaml", *sets("data.train=train.json", "data.eval=eval.json"))
    result = result_of(*job, out="tuned", threads=threads)
    theirs = run_module("task_baselines", "instructions", environment=MALLOC_KEEPS)
    loss = result["eval"]["loss"]
    print(f"Answer loss: {result['initial_eval']['loss']:.4f} at first, then {loss:.4f}")
    met = [
        at_most(1.03, loss / theirs["loss"], f"PEFT's loss of {theirs['loss']:.4f}"),
        at_most(1, result["train_seconds"] / theirs["seconds"], f"its {theirs['seconds']:.0f} s"),
    ]
    chats = run_module("task_baselines", "chats", environment={})
    same = f"{chats['same']} of {chats['rows']} greedy answers are those of transformers"
    return verdict(same, chats["same"] == chats["rows"]) and all(met)


PARTS: dict[str, Callable[[int, int], bool]] = {
    "entities": entities,
    "emotions": emotions,
    "emotions-shrunk": emotions_shrunk,
    "instructions": instructions,
}


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)
    os.environ["PYTHONPATH"] = str(ROOT)
    os.chdir(folder)
    threads = arguments.threads or len(os.sched_getaffinity(0))
    met = [PARTS[name](threads, arguments.seeds) for name in arguments.only or PARTS]
    return all(met)
