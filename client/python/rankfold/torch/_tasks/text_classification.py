"""Gives a text, or a pair of texts, one of several labels."""

from pathlib import Path
from typing import Any

from torch import Tensor

from rankfold.torch._architectures import Config
from rankfold.torch._rows import Row
from rankfold.torch._tasks._classifier import Classifier, labels_of
from rankfold.torch._tasks._prompt import Prompt
from rankfold.torch._tasks._task import Batch
from rankfold.torch._tasks._text import Example, TextTask


class TextClassification(TextTask, Classifier):
    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        self.labels = labels_of(config)
        self._prompt = Prompt(self) if "prompt" in config["rankfold"] else None

    def examples(self, row: Row, training: bool) -> list[Example]:
        return [self._prompt.example(row) if self._prompt else self.sequence(row)]

    def cuts(self, row: Row) -> bool:
        return self._prompt.cuts(row) if self._prompt else self.is_too_long(row)

    def logits(self, network: Any, inputs: Batch, answer_mask: Tensor | None) -> Tensor:
        if self._prompt:
            return self._prompt.logits(network, inputs, answer_mask)
        return super().logits(network, inputs, answer_mask)
