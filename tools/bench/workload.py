"""The benchmarks' jobs, on real text."""

import json
import random
import sys
from pathlib import Path

from tokenizers import BertWordPieceTokenizer

from tools.sample_text import documents, snippets

TOKENS = 128
# That of BERT, for which the paper's embedding shapes were chosen.
VOCABULARY_SIZE = 30522


def write_job(
    folder: Path, rows: list[tuple[str, int]], threads: int | None, **keys: dict[str, object]
) -> Path:
    """A classifier of texts, which is evaluated on one of each class. Returns its spec."""
    few = [(text, label) for label, text in {label: text for text, label in rows}.items()]
    for name, part in (("train", rows), ("eval", few)):
        lines = (json.dumps({"text": text, "label": label}) for text, label in part)
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    data = {"train": "train.jsonl", "eval": "eval.jsonl", "max_length": TOKENS}
    spec = {
        "task": "text_classification",
        "data": data | keys.pop("data", {}),
        "resources": {"threads": threads, "device": "cpu"},
        **keys,
    }
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"


def write_workload(folder: Path, batch_size: int, steps: int, threads: int | None) -> Path:
    """encoder-6 on rows of equal length, which are also written as ids for the baselines."""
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
    ids = [tokenizer.encode(text).ids for text, _ in rows]
    (folder / "ids.json").write_text(json.dumps({"ids": ids, "labels": [row[1] for row in rows]}))

    return write_job(
        folder,
        rows,
        threads,
        model={"preset": "encoder-6"},
        data={"tokenizer": "vocab.txt"},
        # The paper's gate rate, at which nothing is pruned in so few steps.
        method={"comera": {"target_ratio": 1, "gate_learning_rate": 1e-3}},
        training={"batch_size": batch_size, "max_steps": steps},
    )


def draw_rows(characters: int, count: int) -> list[tuple[str, int]]:
    """Python and C++ in equal parts."""
    return [
        (text, label)
        for label, kind in enumerate(list(documents().values())[:2])
        for text in random.Random(0).choices(snippets(kind, characters), k=count // 2)
    ]


def write_many_rows(folder: Path, count: int, threads: int | None) -> Path:
    """The default model on short rows."""
    return write_job(folder, draw_rows(60, count), threads)


def write_prompted_workload(folder: Path, batch_size: int, threads: int | None) -> Path:
    """Two steps of tuning RoBERTa through a prompt."""
    return write_job(
        folder,
        draw_rows(2000, 2 * batch_size),
        threads,
        model={"pretrained": "FacebookAI/roberta-base"},
        data={"prompt": "<text> It was <mask>.", "label_words": {"0": "terrible", "1": "great"}},
        training={"batch_size": batch_size, "max_steps": 2},
    )


def link_data(folder: Path, data: Path | None) -> None:
    """So that the examples' specs find their files when they are copied to `folder`."""
    if data is None:
        sys.exit("Pass --data, with a folder that has the files that examples/*.yaml name.")
    for entry in data.resolve().iterdir():
        if entry.suffix != ".yaml" and not (folder / entry.name).exists():
            (folder / entry.name).symlink_to(entry)
