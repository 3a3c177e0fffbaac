"""A DLRM's preprocessing.json."""

import hashlib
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
    linear = column.get("linear", False)
    absent = column["mean"] if linear else 0.0
    number = absent if category_of(text).lower() in MISSING else number_of(text)
    if number is None:
        raise data_error(
            f"in {column['name']!r}, {text!r} is not a plain, finite number; give one, or None"
        )
    value = number if linear else math.copysign(math.log1p(abs(number)), number)
    scaled: float = (value - column["mean"]) / column["deviation"]
    return max(-MAX_DEVIATIONS, min(scaled, MAX_DEVIATIONS))


class _Categories:
    """A column's ids. Version 1 lists its values, and version 2 their hashes."""

    def __init__(self, column: dict[str, Any]) -> None:
        self._hashed_rows: int | None = column.get("hashed_rows")
        self._by_hash = "hashes" in column
        listed = column.get("hashes", column.get("values", []))
        self._ids = {key: id for id, key in enumerate(listed, 1)}
        self.rows = self._hashed_rows or len(listed) + 1

    def id_of(self, text: str) -> int:
        value = category_of(text)
        if self._hashed_rows:
            return zlib.crc32(value.encode()) % self._hashed_rows
        key = hashlib.sha256(value.encode()).hexdigest()[:16] if self._by_hash else value
        return self._ids.get(key, 0)


class FeatureEncoder:
    def __init__(self, preprocessing: dict[str, Any]) -> None:
        if preprocessing["format_version"] not in (1, 2):
            raise ValueError("preprocessing.json is from a newer Rankfold")
        self.numeric, categorical = preprocessing["numeric"], preprocessing["categorical"]
        self.columns = [column["name"] for column in self.numeric + categorical]
        self._categories = list(map(_Categories, categorical))
        self.table_rows = [column.rows for column in self._categories]

    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        count = len(self.numeric)
        numbers = [list(map(_scaled, row, self.numeric)) for row in rows]
        categories = [list(map(_Categories.id_of, self._categories, row[count:])) for row in rows]
        return {"numbers": torch.tensor(numbers), "categories": torch.tensor(categories)}
