"""Gives a row of numbers and categories one of two labels."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rankfold.torch._architectures import Config
from rankfold.torch._dlrm import Dlrm
from rankfold.torch._features import FeatureEncoder
from rankfold.torch._rows import Row
from rankfold.torch._tasks._classifier import Classifier, labels_of
from rankfold.torch._tasks._task import Batch


class ClickPrediction(Classifier):
    def __init__(self, folder: Path, config: Config) -> None:
        self._config = config
        self._features = FeatureEncoder(json.loads((folder / "preprocessing.json").read_bytes()))
        self.columns, self.labels = self._features.columns, labels_of(config)

    def make_network(self) -> nn.Module:
        return Dlrm(self._config, len(self._features.numeric), self._features.table_rows)

    def encode(self, rows: Sequence[Row], training: bool) -> Batch:
        return self._features(rows)

    def logits(self, network: Any, inputs: Batch, answer_mask: Tensor | None) -> Tensor:
        logits: Tensor = network(**inputs)
        return logits
