"""Repeats a job of tools/bench/tasks.py in transformers, with the settings of its result.

In that benchmark's folder: python -m tools.bench.task_baselines entities|instructions|chats
"""

import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from tools.bench.report import Figures
from tools.server import PROGRAMS

NO_LABEL = -100
# Token ids, and a label for each.
Example = tuple[list[int], list[int]]


def spec_of(folder: str) -> Figures:
    spec: Figures = json.loads(Path(folder, "result.json").read_text())["spec"]
    torch.set_num_threads(spec["resources"]["threads"])
    torch.manual_seed(spec["training"]["seed"])
    return spec


def batches(examples: list[Example], size: int) -> Iterator[dict[str, torch.Tensor]]:
    """Each is padded to its longest row."""

    def padded(rows: Any, filler: int) -> torch.Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=filler)

    for first in range(0, len(examples), size):
        ids, labels = zip(*examples[first : first + size], strict=True)
        yield {
            "input_ids": padded(ids, 0),
            "attention_mask": padded(([1] * len(row) for row in ids), 0),
            "labels": padded(labels, NO_LABEL),
        }


def train(model: Any, examples: list[Example], spec: Figures) -> float:
    """Returns the seconds of its steps."""
    settings, training = spec["optimizer"], spec["training"]
    trained = {name: own for name, own in model.named_parameters() if own.requires_grad}
    head = [trained.pop(name) for name in list(trained) if name == "classifier.weight"]
    groups: list[Figures] = [{"params": list(trained.values())}]
    if head:
        groups.append({"params": head, "lr": settings["head_learning_rate"]})
    optimizer = torch.optim.AdamW(
        groups, settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
    )
    steps = training["epochs"] * -(-len(examples) // training["batch_size"])
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, settings["warmup_steps"], steps
    )
    model.train()
    draw, start = random.Random(training["seed"]), time.perf_counter()
    for _ in range(training["epochs"]):
        draw.shuffle(examples)
        for batch in batches(examples, training["batch_size"]):
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings["max_gradient_norm"])
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    return time.perf_counter() - start


def read_conll(path: str) -> list[list[list[str]]]:
    blocks = re.split(r"\n\s*\n", Path(path).read_text().strip())
    return [[line.split("\t") for line in block.split("\n")] for block in blocks]


def entities() -> Figures:
    from seqeval.metrics import f1_score

    spec = spec_of("entities")
    rows, held_out = read_conll("wnut17/train.conll"), read_conll("wnut17/dev.conll")
    tags = sorted({tag for row in rows for _, tag in row})
    name = spec["model"]["pretrained"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForTokenClassification.from_pretrained(name, num_labels=len(tags))

    def encode(row: list[list[str]]) -> Example:
        encoded = tokenizer([word for word, _ in row], is_split_into_words=True)
        words = encoded.word_ids()
        labels = [
            NO_LABEL if word in (None, before) else tags.index(row[word][1])
            for before, word in zip([None, *words], words, strict=False)
        ]
        return encoded["input_ids"], labels

    seconds = train(model, list(map(encode, rows)), spec)
    truths, guesses = [], []
    with torch.no_grad():
        for batch in batches(list(map(encode, held_out)), 32):
            for best, labels in zip(model(**batch).logits.argmax(2), batch["labels"], strict=True):
                truths.append([tags[id] for id in labels[labels >= 0]])
                guesses.append([tags[id] for id in best[labels >= 0]])
    return {"entity_f1": f1_score(truths, guesses), "seconds": seconds}


def prompt_of(row: dict[str, str]) -> list[dict[str, str]]:
    parts = filter(None, (row["instruction"], row["input"]))
    return [{"role": "user", "content": "\n\n".join(parts)}]


def instructions() -> Figures:
    import peft

    spec = spec_of("tuned")
    name, lora = spec["model"]["pretrained"], spec["method"]["lora"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        peft.LoraConfig(r=lora["rank"], lora_alpha=lora["alpha"], target_modules="all-linear"),
    )

    def read(path: str) -> Iterator[Example]:
        for row in json.loads(Path(path).read_text()):
            chat = [*prompt_of(row), {"role": "assistant", "content": row["output"]}]
            ids = tokenizer.apply_chat_template(chat)["input_ids"]
            prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)
            start = len(prompt["input_ids"])
            yield ids, [NO_LABEL] * start + ids[start:]

    seconds = train(model, list(read("train.json")), spec)
    total = count = 0.0
    with torch.no_grad():
        for batch in batches(list(read("eval.json")), 16):
            tokens = int((batch["labels"] >= 0).sum())
            total, count = total + tokens * float(model(**batch).loss), count + tokens
    return {"loss": total / count, "seconds": seconds}


def chats() -> Figures:
    """How many of the exported model's greedy answers are those of `rankfold predict`."""
    rankfold, most = PROGRAMS / "rankfold", 48
    exact = "--set=output.weights=fp32"
    subprocess.check_output([rankfold, "export", "tuned", "--out=exported", "--overwrite", exact])
    lines = subprocess.check_output(
        [rankfold, "predict", "tuned", "eval.json", f"--set=output.max_new_tokens={most}"]
    ).splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained("exported", padding_side="left")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained("exported")
    prompts = list(map(prompt_of, json.loads(Path("eval.json").read_text())))
    batch = tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    ids = model.generate(**batch, max_new_tokens=most, do_sample=False)
    answers = tokenizer.batch_decode(ids[:, batch["input_ids"].size(1) :], skip_special_tokens=True)
    own = [json.loads(line)["completion"] for line in lines]
    return {"same": sum(a == b for a, b in zip(own, answers, strict=True)), "rows": len(own)}


if __name__ == "__main__":
    parts = {"entities": entities, "instructions": instructions, "chats": chats}
    print(json.dumps(parts[sys.argv[1]]()))
