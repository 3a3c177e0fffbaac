"""Gives a text, or a pair of texts, any number of labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rankfold.torch._architectures import Config
from rankfold.torch._rows import Row, data_error
from rankfold.torch._tasks._classifier import label_ids, labels_of
from rankfold.torch._tasks._task import Infer, Prediction
from rankfold.torch._tasks._text import Example, TextTask


class MultiLabelClassification(TextTask):
    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        self.labels = labels_of(config)
        self._threshold: float = config["rankfold"].get("threshold", 0.5)

    def examples(self, row: Row, training: bool) -> list[Example]:
        return [self.sequence(row)]

    def cuts(self, row: Row) -> bool:
        return self.is_too_long(row)

    def encode_labels(self, labels: Sequence[Any]) -> Tensor:
        targets = torch.zeros(len(labels), len(self.labels))
        for target, own in zip(targets, labels, strict=True):
            if isinstance(own, str) or not hasattr(own, "__len__"):
                raise data_error(f"a row has the labels {own!r:.60}; give a list, even of one")
            target[label_ids(self.labels, own)] = 1
        return targets

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, labels, reduction="sum") / len(labels)

    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        predictions = []
        for row in infer(self.encode(rows, False)).sigmoid().tolist():
            shares = dict(zip(self.labels, row, strict=True))
            chosen = [label for label, share in shares.items() if share >= self._threshold]
            predictions.append({"labels": chosen, "probabilities": shares})
        return predictions
