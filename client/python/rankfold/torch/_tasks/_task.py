"""What `Model` asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from rankfold.torch._rows import Row

Batch = dict[str, Tensor]
Prediction = dict[str, Any]
# Gives a batch's logits, in FP32.
Infer = Callable[[Batch], Tensor]


class Task(ABC):
    """Turns rows into a network's inputs, and its outputs into a loss or predictions."""

    columns: list[str]
    labels: list[str]
    tokenizer: Any = None
    other_columns: Sequence[Sequence[str]] = ()
    """The names to try, in order, for rows that lack `columns`."""

    @abstractmethod
    def make_network(self) -> nn.Module:
        """Dense, and with no memory for its weights."""

    @abstractmethod
    def encode(self, rows: Sequence[Row], training: bool) -> Batch:
        """The network's inputs, and the labels if the rows themselves give them."""

    @abstractmethod
    def encode_labels(self, labels: Sequence[Any]) -> Tensor:
        """Takes them as the data has them."""

    @abstractmethod
    def logits(self, network: Any, inputs: Batch, answer_mask: Tensor | None) -> Tensor:
        """`answer_mask` marks the place of a prompt's mask, or each word's first piece."""

    def row_of(self, row: Any, columns: Sequence[str]) -> Row | None:
        """For a row that is not a text or a number in each of `columns`."""
        return None

    def count_answers(self, rows: Sequence[Row]) -> int:
        """The labels that they need."""
        return len(rows)

    def cuts(self, row: Row) -> bool:
        """Whether the model sees only part of it."""
        return False

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten())

    @abstractmethod
    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        """What `rankfold predict` prints for each row. There are at most `batch_size`."""
