"""Banking77 over sizes and run lengths, and with each part of `rankfold shrink` taken out.

All runs share one tuned teacher. A run whose result is in the folder already is not repeated.
"""

import argparse
import fnmatch
import itertools
import json
import math
from pathlib import Path

from tools.bench.report import Figures, train, verdict
from tools.bench.shrink import BANKING
from tools.bench.workload import link_data

SIZES = ("200kB", "500kB", "1MB", "2MB", "4MB", "8MB")
LENGTHS = ("100", "500", "default", "5000")
STARTS = ("pretrained", "scratch")
ABLATED = "1MB"

BASE: Figures = {
    "task": "text_classification",
    "data": {"train": BANKING.train, "eval": BANKING.eval},
}
TEACHER = BASE | {"model": {"pretrained": BANKING.model, "pooling": "auto"}, "method": "dense"}


def sized(start: str, size: str, steps: str = "default", **comera: object) -> Figures:
    spec = BASE | {
        "method": {"comera": {"target_bytes": size, **comera}},
        "output": {"weights": "int8"},
        "training": {} if steps == "default" else {"max_steps": int(steps)},
    }
    if start == "scratch":
        return spec
    return spec | {
        "model": {"pretrained": "teacher"},
        # As for MiniLM itself, which has no head.
        "distillation": {"teacher_epochs": 0, "augmented_copies": 0},
        "output": {"weights": "int8", "trim": True},
    }


def dense_student(blocks: int, width: int, rate: float) -> Figures:
    """From scratch, with the same teacher. Both shapes below come to about 1 MB."""
    return BASE | {
        "model": {
            "blocks": blocks,
            "width": width,
            "feed_forward": 4 * width,
            "pooling": "mean",
        },
        "data": BASE["data"] | {"vocabulary_size": 3000},
        "method": "dense",
        "distillation": {"teacher": "teacher", "teacher_epochs": 0},
        "optimizer": {"learning_rate": rate},
        "training": {"batch_size": 32, "epochs": 15},
        "output": {"weights": "int8"},
    }


def all_runs() -> dict[str, Figures]:
    whole = sized("pretrained", ABLATED)
    runs = {"-".join(key): sized(*key) for key in itertools.product(STARTS, SIZES, LENGTHS)}
    runs |= {
        "plain-svd": sized("pretrained", ABLATED, calibration_tokens=0),
        "labels-only": {key: value for key, value in whole.items() if key != "distillation"},
        "paper-rule": sized("pretrained", ABLATED, rank_control="paper"),
        "augmented": whole | {"distillation": {"teacher_epochs": 0, "augmented_copies": 2}},
        "untrimmed": whole | {"output": {"weights": "int8"}},
    }
    for weights in ("fp32", "int4"):
        runs[weights] = whole | {"output": {"weights": weights, "trim": True}}
    for (blocks, width), rate in itertools.product(((1, 176), (3, 120)), (1e-3, 3e-3)):
        runs[f"dense-{blocks}x{width}-{rate:g}"] = dense_student(blocks, width, rate)
    return runs


def result_of(folder: Path, name: str, spec: Figures, threads: int | None) -> Figures:
    stored = folder / name / "result.json"
    if not stored.exists():
        path = folder / f"{name}.yaml"
        path.write_text(json.dumps(spec))
        train(path, *([f"resources.threads={threads}"] if threads else []), out=name)
    result: Figures = json.loads(stored.read_text())
    return result


def falls(smaller: Figures, larger: Figures) -> bool:
    """By more than two standard errors of the difference."""
    variance = sum(
        side["accuracy"] * (1 - side["accuracy"]) / side["rows"] for side in (smaller, larger)
    )
    return bool(smaller["accuracy"] - larger["accuracy"] > 2 * math.sqrt(variance))


def check(results: dict[str, Figures]) -> bool:
    series = [[f"{a}-{size}-{n}" for size in SIZES] for a in STARTS for n in LENGTHS]
    lengths = [n for n in LENGTHS if n.isdigit()]
    series += [[f"{a}-{size}-{n}" for n in lengths] for a in STARTS for size in SIZES]
    fallen = [
        f"{larger} against {smaller}"
        for names in series
        for smaller, larger in itertools.combinations([n for n in names if n in results], 2)
        if falls(results[smaller]["eval"], results[larger]["eval"])
    ]
    silent = [
        name
        for name, result in results.items()
        if falls(result["baseline_eval"], result["eval"]) and "warnings" not in result
    ]
    for name in fallen + silent:
        print(f"See {name}.")
    return all(
        [
            verdict("More bytes or steps never lose more than noise", not fallen),
            verdict("Each model behind its baseline has a warning", not silent),
        ]
    )


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)
    runs = all_runs()
    names = [name for part in arguments.only or ["*"] for name in fnmatch.filter(runs, part)]
    print("| Run | Bytes | Just decomposed | Accuracy | Warnings |\n|---|--:|--:|--:|--:|")
    if not all(name.startswith("scratch") for name in names):
        runs["teacher"] = TEACHER
        names.insert(0, "teacher")
    results = {}
    for name in names:
        result = results[name] = result_of(folder, name, runs[name], arguments.threads)
        start = result.get("initial_eval", {}).get("accuracy")
        print(
            f"| {name} | {result['model_bytes']:,} | {'' if start is None else f'{start:.4f}'} "
            f"| {result['eval']['accuracy']:.4f} | {len(result.get('warnings', []))} |",
            flush=True,
        )
    return check(results)
