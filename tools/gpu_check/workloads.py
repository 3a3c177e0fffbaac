"""The jobs that are timed: the papers' shapes, on made-up rows."""

import random
from pathlib import Path
from typing import Any

from tools.sample_jobs import merged

Spec = dict[str, Any]

TOKENS = 128
VOCABULARIES = {"bert": 30522, "llama": 32000, "roberta": 50265}
# Those of examples/criteo-full.yaml.
TABLE_ROWS = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
# The paper's gate rate, at which nothing is pruned in so few steps.
UNPRUNED = {"comera": {"target_ratio": 1, "gate_learning_rate": 1e-3}}
TINY = {"blocks": 2, "width": 32, "heads": 2, "feed_forward": 64}


class Workloads:
    """Writes their data in `folder`. Without `full_size` they are tiny, for the simulator."""

    def __init__(self, folder: Path, full_size: bool) -> None:
        self._folder = folder
        self._full_size = full_size
        self.batches = (1, 32, 128) if full_size else (1, 2, 4)
        self._tokens = TOKENS if full_size else 16
        self._clicks = 10_000 if full_size else 64
        self._tables = TABLE_ROWS if full_size else (1009, 3)
        self._write_texts()
        self._write_clicks()

    def _write_texts(self) -> None:
        draw = random.Random(0)
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        for name, full in VOCABULARIES.items():
            size = full if self._full_size else 100
            words = [f"w{number}" for number in range(size - len(special))]
            (self._folder / name).mkdir()
            (self._folder / name / "vocab.txt").write_text("\n".join([*special, *words]) + "\n")
            # Rows of one length, in a whole number of batches, so that all steps are alike.
            for part, count in (("train", 3 * self.batches[-1]), ("eval", 3)):
                texts = (" ".join(draw.choices(words, k=self._tokens - 2)) for _ in range(count))
                rows = (f"{text},{'abc'[row % 3]}\n" for row, text in enumerate(texts))
                (self._folder / name / f"{part}.csv").write_text("text,label\n" + "".join(rows))

    def _write_clicks(self) -> None:
        draw = random.Random(0)
        header = [*(f"n{i}" for i in range(13)), *self._categories(), "label"]
        for part, count in (("train", 2 * self._clicks), ("eval", 4)):
            lines = [",".join(header)]
            for row in range(count):
                numbers = (draw.randrange(100) for _ in range(13))
                # Zipf's law with exponent 1.
                ids = (int(rows ** draw.random()) for rows in self._tables)
                lines.append(",".join(map(str, [*numbers, *ids, row % 2])))
            (self._folder / f"clicks-{part}.csv").write_text("\n".join(lines))

    def _categories(self) -> list[str]:
        return [f"c{i}" for i in range(len(self._tables))]

    def _text(self, task: str, vocabulary: str, model: Spec, batch: int, **keys: Any) -> Spec:
        files = {"train": "train.csv", "eval": "eval.csv", "tokenizer": "vocab.txt"}
        data = {key: f"{vocabulary}/{name}" for key, name in files.items()}
        spec = {
            "task": task,
            "model": model if self._full_size else model | TINY,
            "data": data | {"max_length": self._tokens},
            "training": {"batch_size": batch} | self._length(),
        }
        return merged(spec, keys)

    def _length(self, steps: int = 100) -> Spec:
        steps = steps if self._full_size else 6
        return {"max_steps": steps, "eval_every_steps": steps}

    def _unpruned(self) -> Spec:
        return merged(UNPRUNED, {"comera": {"max_rank": 30 if self._full_size else 4}})

    def encoder(self, batch: int, precision: str, graphs: bool = True) -> Spec:
        return self._text(
            "text_classification",
            "bert",
            {"preset": "encoder-6"},
            batch,
            method=self._unpruned(),
            precision=precision,
            # In 100, the host would wait after every step to look for pruned ranks.
            training=self._length(500),
            resources={"cuda_graphs": graphs},
        )

    def llama(self, precision: str, comera: bool = False) -> Spec:
        model = {"preset": "llama-60m"}
        batch = self.batches[1]
        method = self._unpruned() if comera else "dense"
        return self._text("causal_lm", "llama", model, batch, method=method, precision=precision)

    def roberta(self) -> Spec:
        model = {"preset": "encoder-6", "blocks": 12}
        batch = 2 * self.batches[1]
        return self._text("text_classification", "roberta", model, batch, method="dense")

    def forward_only(self, model: Path) -> Spec:
        """From the model of `roberta`."""
        spec: Spec = self.roberta() | {"model": {"pretrained": str(model)}, "method": "low_rank_lr"}
        del spec["data"]["tokenizer"]
        return spec

    def dlrm(self) -> Spec:
        return {
            "task": "click_prediction",
            "model": {"preset": "dlrm-large" if self._full_size else "dlrm-small"},
            "data": {
                "train": "clicks-train.csv",
                "eval": "clicks-eval.csv",
                "categorical_columns": self._categories(),
                "table_rows": self._tables,
            },
            "method": UNPRUNED,
            "training": {"batch_size": self._clicks} | self._length(),
        }
