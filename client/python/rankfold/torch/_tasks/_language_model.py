"""The part of a task that predicts a text's own tokens."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rankfold.torch._rows import Row, data_error
from rankfold.torch._tasks._task import Infer, Prediction
from rankfold.torch._tasks._text import NO_LABEL, TextTask

# The command prints FP32 numbers, and null for a perplexity that is too large for one.
LARGEST_EXPONENT = math.log(torch.finfo(torch.float32).max)


def equal_parts(size: int, most: int) -> list[tuple[int, int]]:
    """The starts and ends of the fewest equal parts of at most `most`."""
    count = -(-size // most)
    return [(size * part // count, size * (part + 1) // count) for part in range(count)]


def _score(total: float, tokens: int) -> Prediction:
    if not tokens:
        return {"tokens": 0}
    loss = total / tokens
    perplexity = math.exp(loss) if loss < LARGEST_EXPONENT else None
    return {"tokens": tokens, "loss": loss, "perplexity": perplexity}


class LanguageModel(TextTask):
    def encode_labels(self, labels: Sequence[Any]) -> Tensor:
        raise data_error("a language model makes its own labels; give only the rows")

    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        parts = [(i, part) for i, row in enumerate(rows) for part in self.examples(row, False)]
        sums, counts = [0.0] * len(rows), [0] * len(rows)
        for start in range(0, len(parts), batch_size):
            owners, examples = zip(*parts[start : start + batch_size], strict=True)
            batch = self.pad(examples)
            labels = batch.pop("labels")
            for owner, logits, own in zip(owners, infer(batch), labels, strict=True):
                sums[owner] += float(
                    F.cross_entropy(logits, own.to(logits.device), reduction="sum")
                )
                counts[owner] += int((own != NO_LABEL).sum())
        return list(map(_score, sums, counts))
