"""The benchmark's job: real text, with every row cut to the same number of tokens."""

import json
import random
from pathlib import Path

from tokenizers import BertWordPieceTokenizer

from tools.sample_text import documents, snippets

TOKENS = 128
# That of BERT, for which the paper's embedding shapes were chosen.
VOCABULARY_SIZE = 30522


def write_workload(folder: Path, batch_size: int, steps: int, threads: int | None) -> Path:
    """Writes the rows as text for Rankfold and as ids for the baselines. Returns the spec."""
    texts = documents()
    tokenizer = BertWordPieceTokenizer()
    everything = [text for kind in texts.values() for text in kind]
    tokenizer.train_from_iterator(everything, vocab_size=VOCABULARY_SIZE, show_progress=False)
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    tokens += [f"[unused{i}]" for i in range(VOCABULARY_SIZE - len(tokens))]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")

    tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"))
    tokenizer.enable_truncation(TOKENS)
    rows = []
    for label, kind in enumerate(texts.values()):
        full = [row for row in snippets(kind, 900) if len(tokenizer.encode(row)) == TOKENS]
        # A whole number of batches, so that no step is short.
        rows += [(row, label) for row in random.Random(0).choices(full, k=4 * batch_size)]
    for name, part in (("train", rows), ("eval", rows[:1])):
        lines = (json.dumps({"text": text, "label": label}) for text, label in part)
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    ids = [tokenizer.encode(text).ids for text, _ in rows]
    (folder / "ids.json").write_text(json.dumps({"ids": ids, "labels": [row[1] for row in rows]}))

    spec = {
        "task": "text_classification",
        "model": {"preset": "encoder-6"},
        "data": {
            "train": "train.jsonl",
            "eval": "eval.jsonl",
            "tokenizer": "vocab.txt",
            "max_length": TOKENS,
        },
        # The paper's gate rate, at which nothing is pruned in so few steps.
        "method": {"comera": {"target_ratio": 1, "gate_learning_rate": 1e-3}},
        "training": {"batch_size": batch_size, "max_steps": steps},
        "resources": {"threads": threads, "device": "cpu"},
    }
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"


def write_prompted_workload(folder: Path, batch_size: int, threads: int | None) -> Path:
    """Two steps of tuning RoBERTa through a prompt. Returns the spec."""
    kinds = list(documents().values())[:2]
    lines = [
        json.dumps({"text": text, "label": label})
        for label, kind in enumerate(kinds)
        for text in random.Random(0).choices(list(snippets(kind, 2000)), k=batch_size)
    ]
    (folder / "train.jsonl").write_text("\n".join(lines))
    (folder / "eval.jsonl").write_text(lines[0])
    spec = {
        "task": "text_classification",
        "model": {"pretrained": "FacebookAI/roberta-base"},
        "data": {
            "train": "train.jsonl",
            "eval": "eval.jsonl",
            "max_length": TOKENS,
            "prompt": "<text> It was <mask>.",
            "label_words": {"0": "terrible", "1": "great"},
        },
        "training": {"batch_size": batch_size, "max_steps": 2},
        "resources": {"threads": threads, "device": "cpu"},
    }
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"
