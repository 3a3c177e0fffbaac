"""Turns tables in memory into JSON Lines, in which a row's line is its number.

No library is imported for a table: whoever has one has imported its library already.
"""

import codecs
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

Row = Mapping[str, Any]

BATCH_ROWS = 4096


def _is(value: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return isinstance(value, tuple(getattr(library, c) for c in classes if hasattr(library, c)))


def is_table(value: Any) -> bool:
    return (
        isinstance(value, list)
        or _is(value, "pandas", "DataFrame")
        or _is(value, "pyarrow", "Table")
        or _is(value, "datasets", "Dataset", "IterableDataset")
        or _is(value, "datasets", "DatasetDict", "IterableDatasetDict")
    )


def _distinct(names: Iterable[Any]) -> list[str]:
    columns = [str(name) for name in names]
    if len(set(columns)) < len(columns):
        twice = next(name for name in columns if columns.count(name) > 1)
        raise ValueError(f"has two columns named {twice!r}; rename one")
    return columns


def _as_category(value: Any) -> str | None:
    """As a string, which the server never takes for a quantity."""
    return None if (plain := cell(value)) is None else str(plain)


def _named(number: Any, names: list[str], name_labels: bool) -> Any:
    """Of one label or a list of them. -1 marks a row with no label."""
    if isinstance(number, list):
        return [item if item is None or item < 0 else names[item] for item in number]
    return None if number is None or number < 0 else names[number] if name_labels else number


def _rows(columns: dict[str, list[Any]]) -> Iterator[Row]:
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _frame_rows(frame: Any) -> Iterator[Row]:
    # An index with no name only counts the rows.
    if named := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(named)
    columns = _distinct(frame.columns)
    for start in range(0, len(frame), BATCH_ROWS):
        batch = {}
        part = frame.iloc[start : start + BATCH_ROWS]
        for column, (_, series) in zip(columns, part.items(), strict=True):
            values = series.astype(object).where(series.notna(), None).tolist()
            batch[column] = (
                list(map(_as_category, values)) if series.dtype == "category" else values
            )
        yield from _rows(batch)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face's data sets keep them in a file's metadata."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for column, feature in described.get("info", {}).get("features", {}).items():
        own = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(own, dict) and own.get("_type") == "ClassLabel" and column in schema.names:
            found[column] = own["names"]
    return found


def _arrow_rows(schema: Any, batches: Iterable[Any], name_labels: bool) -> Iterator[Row]:
    # pandas stores an index with no name so.
    kept = [c for c in _distinct(schema.names) if not c.startswith("__index_level_")]
    categories = [c for c in kept if _is(schema.field(c).type, "pyarrow", "DictionaryType")]
    # Parquet gives categories that are numbers back as plain ones.
    categories += [
        column["field_name"]
        for column in (schema.pandas_metadata or {}).get("columns", [])
        if column["pandas_type"] == "categorical" and column["field_name"] in kept
    ]
    labels = _class_names(schema)
    for whole in batches:
        for start in range(0, whole.num_rows, BATCH_ROWS):
            batch = whole.slice(start, BATCH_ROWS).select(kept).to_pydict()
            for column in categories:
                batch[column] = list(map(_as_category, batch[column]))
            for column, names in labels.items():
                batch[column] = [_named(n, names, name_labels) for n in batch[column]]
            yield from _rows(batch)


def _dataset_rows(dataset: Any, name_labels: bool) -> Iterator[Row]:
    if isinstance(dataset, Mapping):
        raise ValueError(f"has the splits {', '.join(dataset)}; give one, as in dataset['train']")
    labels = {
        column: own.names
        for column, feature in (dataset.features or {}).items()
        if _is(own := getattr(feature, "feature", feature), "datasets", "ClassLabel")
    }
    for batch in dataset.with_format(None).iter(BATCH_ROWS):
        batch.pop("__index_level_0__", None)
        for column, names in labels.items():
            batch[column] = [_named(n, names, name_labels) for n in batch[column]]
        yield from _rows(batch)


def rows_of(table: Any, name_labels: bool = False) -> Iterable[Any]:
    """Raises ValueError with what is wrong."""
    if _is(table, "pandas", "DataFrame"):
        return _frame_rows(table)
    if _is(table, "pyarrow", "Table"):
        return _arrow_rows(table.schema, table.to_batches(), name_labels)
    if isinstance(table, list):
        return table
    return _dataset_rows(table, name_labels)


def cell(value: Any) -> Any:
    """As JSON can hold it. Raises TypeError for what it cannot."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        # The server refuses an infinite number by its line, if the column is used.
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, date | time | timedelta | Decimal | UUID):
        return str(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        return {str(key): cell(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [cell(item) for item in value]
    if hasattr(value, "tolist"):
        return cell(value.tolist())
    raise TypeError(type(value).__name__)


def write_json_lines(rows: Iterable[Any], path: Path, *, mark: bool) -> None:
    """In UTF-8, with a byte-order mark if `mark`.

    The same rows always give the same bytes, so that a repeated submit attaches.
    """
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    number = 0
    with path.open("wb") as file:
        if mark:
            file.write(codecs.BOM_UTF8)
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise ValueError(
                    f"row {number} has no column names; give each row as a dict, "
                    "or list files that exist"
                )
            cells = {}
            for column, value in row.items():
                try:
                    cells[str(column)] = cell(value)
                except (TypeError, UnicodeError):
                    raise ValueError(
                        f"row {number}: {column!r} holds neither text nor a number; drop the column"
                    ) from None
            try:
                file.write(encode(cells).encode() + b"\n")
            except UnicodeError:
                raise ValueError(f"row {number} is not valid Unicode; mend or drop it") from None
    if number == 0:
        raise ValueError("has no rows; give some")
