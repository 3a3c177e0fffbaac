"""Made-up rows for tagging, several labels and instructions, and a small job for each."""

import random

from tests.support.harness import write_spec
from tests.support.small_teacher import write_lines

NAMES = {
    "person": ["Ada", "Grace Hopper", "Alan", "Émile du Bois", "Linus"],
    "place": ["Paris", "New York", "Oslo", "São Paulo", "Rio de Janeiro"],
}
FILLERS = ["we", "saw", "met", "in", "today", "the", "and", "then", "#1", ",", "left"]
TOPICS = {"food": "soup", "sport": "tennis", "money": "loan", "travel": "flight"}
COLOURS = {"sky": "blue", "grass": "green", "snow": "white", "rose": "rosé"}


def tagged_rows(count, seed, parts=4):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        tokens, tags = [], []
        for _ in range(draw.randint(2, parts)):
            tokens += (fillers := draw.choices(FILLERS, k=draw.randint(0, 3)))
            tags += ["O"] * len(fillers)
            kind = draw.choice(list(NAMES))
            tokens += (words := draw.choice(NAMES[kind]).split())
            tags += [f"B-{kind}", *[f"I-{kind}"] * (len(words) - 1)]
        rows.append({"tokens": tokens, "tags": tags})
    return rows


def topic_rows(count, seed):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        labels = sorted(draw.sample(list(TOPICS), draw.randint(0, 3)))
        words = [*map(TOPICS.get, labels), *draw.choices(FILLERS[:8], k=6)]
        rows.append({"text": " ".join(draw.sample(words, len(words))), "labels": labels})
    return rows


def instruction_rows(count, seed):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        thing, noise = draw.choice(list(COLOURS)), " ".join(draw.choices(FILLERS[:8], k=4))
        context = noise if draw.random() < 0.5 else ""
        instruction = f"{'' if context else noise} colour of {thing}?".strip()
        answer = f"It is {COLOURS[thing]}." + (" Very." if thing == "sky" else "")
        rows.append({"instruction": instruction, "input": context, "output": answer})
    return rows


ROWS = {
    "token_classification": tagged_rows,
    "multi_label_classification": topic_rows,
    "instruction_tuning": instruction_rows,
}


def write_job(folder, task, steps=150):
    """Leaves train.jsonl, eval.jsonl and job.json."""
    write_lines(folder / "train.jsonl", ROWS[task](300, 1))
    write_lines(folder / "eval.jsonl", ROWS[task](60, 2))
    return write_spec(
        folder,
        task=task,
        model={"blocks": 2, "width": 32, "heads": 2, "feed_forward": 64, "dropout": 0},
        data={"train": "train.jsonl", "eval": "eval.jsonl"},
        method="dense",
        optimizer={"learning_rate": 0.005},
        training={"max_steps": steps, "batch_size": 16},
    )


def digest_after(service, job, name, *settings):
    """Of the weights after a few steps on the file `name`."""
    options = [f"--set={own}" for own in ("training.max_steps=3", f"data.train={name}", *settings)]
    done = service.json("run", job, *options, "--out", job.parent / "few", "--overwrite")
    return done["result"]["files"]["model.safetensors"]
