"""`rankfold shrink` on public data, with no setting but the size.

As a program it times transformers' own tuning: python -m tools.bench.shrink FOLDER THREADS
"""

import argparse
import csv
import json
import os
import random
import statistics
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tools.bench.report import MALLOC_KEEPS, Figures, at_most, run_json, run_module, sets, verdict
from tools.bench.workload import link_data
from tools.server import PROGRAMS, ROOT

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Job:
    model: str
    train: str
    eval: str
    size: str
    target: float = 0
    settings: tuple[str, ...] = ()


BANKING = Job(MINILM, "banking77/train.csv", "banking77/test.csv", "2MB", 0.92)
JOBS = {
    "banking77": BANKING,
    "banking77-1MB": replace(BANKING, size="1MB", target=0.91),
    "few-labels": replace(
        BANKING, train="few.csv", target=0.78, settings=("distillation.unlabelled=rest.csv",)
    ),
    "sst2": Job(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        *("sst2/train.tsv", "sst2/dev.tsv", "4MB"),
        0.885,
    ),
    "mnli": Job(MINILM, "mnli/train.jsonl.gz", "mnli/dev_matched.jsonl", "3MB", 0.68),
    "stsb": Job(
        *(MINILM, "stsb/train.csv", "stsb/dev.csv", "3MB"),
        0.82,
        ("task=text_regression", "data.column_names=sentence1,sentence2,score"),
    ),
}


def read_banking(folder: Path) -> list[list[str]]:
    with (folder / BANKING.train).open(newline="") as file:
        return list(csv.reader(file))[1:]


def write_few_labels(folder: Path) -> None:
    """Ten labelled rows of each class, and the others' texts."""
    rows = read_banking(folder)
    random.Random(0).shuffle(rows)
    few, rest = [["text", "category"]], [["text"]]
    for text, label in rows:
        if sum(row[1] == label for row in few) < 10:
            few.append([text, label])
        else:
            rest.append([text])
    for name, part in (("few.csv", few), ("rest.csv", rest)):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(part)


def shrink(name: str, threads: int, seed: int) -> Figures:
    """The result, with the whole command's time."""
    job = JOBS[name]
    start = time.perf_counter()
    result: Figures = run_json(
        *(PROGRAMS / "rankfold", "shrink", job.model, job.train, "--eval", job.eval),
        *("--size", job.size, "--out", f"{name}-{seed}", "--overwrite", "--json"),
        *sets(*job.settings, f"training.seed={seed}", f"resources.threads={threads}"),
    )["result"]
    return result | {"seconds": time.perf_counter() - start}


def quality(evaluation: Figures) -> float:
    return float(evaluation["spearman" if "spearman" in evaluation else "accuracy"])


def tune_with_transformers(folder: Path, threads: int) -> Figures:
    """Three epochs in FP32, with each batch padded to its longest row. Only steps are timed."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    rows = read_banking(folder)
    labels = sorted({label for _, label in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        MINILM, num_labels=len(labels)
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    seconds, draw = 0.0, random.Random(0)
    for _ in range(3):
        draw.shuffle(rows)
        for first in range(0, len(rows), 32):
            texts, names = zip(*rows[first : first + 32], strict=True)
            batch = tokenizer(list(texts), padding=True, return_tensors="pt")
            targets = torch.tensor([labels.index(name) for name in names])
            start = time.perf_counter()
            model(**batch, labels=targets).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            seconds += time.perf_counter() - start
    return {"seconds": seconds}


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)
    os.environ["PYTHONPATH"] = str(ROOT)
    os.chdir(folder)
    write_few_labels(folder)
    threads = arguments.threads or len(os.sched_getaffinity(0))
    print(
        "| Job | Size | Seed | Model | Teacher | Baseline | Time |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    met = []
    for name in arguments.only or JOBS:
        job = JOBS[name]
        results = []
        for seed in range(1, arguments.seeds + 1):
            result = shrink(name, threads, seed)
            results.append(result)
            figures = (quality(result[key]) for key in ("eval", "teacher_eval", "baseline_eval"))
            scores = " | ".join(f"{figure:.4f}" for figure in figures)
            time_taken = f"{result['seconds']:.0f} s"
            print(f"| {name} | {job.size} | {seed} | {scores} | {time_taken} |", flush=True)
        mean, teacher = (
            statistics.mean(quality(result[key]) for result in results)
            for key in ("eval", "teacher_eval")
        )
        least = max(job.target, teacher - 0.02) if name == "few-labels" else job.target
        met.append(verdict(f"A mean of {mean:.4f}, for a target of {least:.4f}", mean >= least))
        if job is BANKING:
            own = statistics.median(result["seconds"] for result in results)
            theirs = run_module("shrink", folder, threads, environment=MALLOC_KEEPS)["seconds"]
            met.append(at_most(1.5, own / theirs, f"transformers' {theirs:.0f} s"))
    return all(met)


if __name__ == "__main__":
    print(json.dumps(tune_with_transformers(Path(sys.argv[1]), int(sys.argv[2]))))
