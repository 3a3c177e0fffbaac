"""Gives a text, or a pair of texts, a real number: the model's one logit."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rankfold.torch._rows import Row, data_error, number_of, text_of
from rankfold.torch._tasks._task import Infer, Prediction
from rankfold.torch._tasks._text import Example, TextTask


def _value(label: Any) -> float:
    if (number := number_of(text_of(label))) is None:
        raise data_error(f"the label {label!r:.60} is not a plain, finite number; give one")
    return number


class TextRegression(TextTask):
    def examples(self, row: Row, training: bool) -> list[Example]:
        return [self.sequence(row)]

    def cuts(self, row: Row) -> bool:
        return self.is_too_long(row)

    def encode_labels(self, labels: Sequence[Any]) -> Tensor:
        return torch.tensor([_value(label) for label in labels])

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits - labels.reshape(logits.shape)).square().mean()

    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        return [{"value": value} for (value,) in infer(self.encode(rows, False)).tolist()]
