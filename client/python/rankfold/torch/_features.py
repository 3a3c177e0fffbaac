"""A DLRM's preprocessing.json."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rankfold.torch._rows import Row, category_of, data_error, number_of

MISSING = ("", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
MAX_DEVIATIONS = 10.0


def _scaled(text: str, column: dict[str, Any]) -> float:
    number = 0.0 if category_of(text).lower() in MISSING else number_of(text)
    if number is None:
        raise data_error(
            f"in {column['name']!r}, {text!r} is not a plain, finite number; give one, or None"
        )
    compressed = math.copysign(math.log1p(abs(number)), number)
    scaled: float = (compressed - column["mean"]) / column["deviation"]
    return max(-MAX_DEVIATIONS, min(scaled, MAX_DEVIATIONS))


class FeatureEncoder:
    def __init__(self, preprocessing: dict[str, Any]) -> None:
        if preprocessing["format_version"] != 1:
            raise ValueError("preprocessing.json is from a newer Rankfold")
        self.numeric, categorical = preprocessing["numeric"], preprocessing["categorical"]
        self.columns = [column["name"] for column in self.numeric + categorical]
        self.table_rows = [c.get("hashed_rows") or len(c["values"]) + 1 for c in categorical]
        self._ids = [
            {value: id for id, value in enumerate(c["values"], 1)} if "values" in c else None
            for c in categorical
        ]

    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        numbers, categories = [], []
        for row in rows:
            numbers.append(list(map(_scaled, row, self.numeric)))
            texts = map(category_of, row[len(self.numeric) :])
            categories.append(
                [
                    zlib.crc32(text.encode()) % size if ids is None else ids.get(text, 0)
                    for text, ids, size in zip(texts, self._ids, self.table_rows, strict=True)
                ]
            )
        return {"numbers": torch.tensor(numbers), "categories": torch.tensor(categories)}
