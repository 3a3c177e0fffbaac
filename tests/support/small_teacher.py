"""Rows of the project's own text, and a small dense model that has learnt them."""

import json
import random

from tests.support.harness import rankfold, write_spec
from tools.sample_text import write_rows


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def make_teacher(folder):
    """Leaves train.jsonl, eval.jsonl and the folder `teacher`."""
    write_rows(folder / "all.jsonl", characters=60, rows_per_kind=400)
    rows = read_lines(folder / "all.jsonl")
    random.Random(0).shuffle(rows)
    write_lines(folder / "train.jsonl", rows[200:])
    write_lines(folder / "eval.jsonl", rows[:200])
    spec = write_spec(
        folder,
        task="text_classification",
        model={"width": 64, "feed_forward": 256, "positions": 100},
        data={
            "train": "train.jsonl",
            "eval": "eval.jsonl",
            "max_length": 64,
            "vocabulary_size": 1500,
        },
        method="dense",
        optimizer={"learning_rate": 0.002},
        training={"max_steps": 200, "batch_size": 32},
    )
    rankfold("run", spec, "--out", folder / "teacher")
    return folder
