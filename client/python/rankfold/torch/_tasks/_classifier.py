"""The part of a task that gives each row one of several labels."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from rankfold.torch._architectures import Config
from rankfold.torch._rows import Row, category_of, data_error, text_of
from rankfold.torch._tasks._task import Infer, Prediction, Task


def labels_of(config: Config) -> list[str]:
    """In the order of the logits."""
    return sorted(config["label2id"], key=config["label2id"].get)


def label_ids(known: Sequence[str], labels: Iterable[Any]) -> list[int]:
    ids = {label: id for id, label in enumerate(known)}
    try:
        return [ids[category_of(text_of(label))] for label in labels]
    except KeyError as error:
        raise data_error(f"{error} is no label; this model has {known}") from None


class Classifier(Task):
    def encode_labels(self, labels: Sequence[Any]) -> Tensor:
        return torch.tensor(label_ids(self.labels, labels))

    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        return [
            {
                "label": self.labels[shares.index(max(shares))],
                "probabilities": dict(zip(self.labels, shares, strict=True)),
            }
            for shares in infer(self.encode(rows, False)).softmax(1).tolist()
        ]
