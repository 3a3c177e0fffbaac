"""Reads rows and their cells as the server reads JSON Lines."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from rankfold._errors import InputError
from rankfold._numbers import ASCII_SPACE, parse_number
from rankfold._tables import cell, is_table, rows_of

# A text for each of the model's columns. No value is an empty one.
Row = list[str]

# The keys of so many rows are a table's columns.
PREVIEW_ROWS = 200
ID_COLUMNS = ("input_ids", "attention_mask", "token_type_ids")


def data_error(message: str) -> InputError:
    return InputError(message, "INVALID_DATA")


def text_of(value: Any) -> str:
    try:
        plain = cell(value)
        if not isinstance(plain, list | dict):
            return plain if isinstance(plain, str) else "" if plain is None else json.dumps(plain)
    except (TypeError, UnicodeError):
        pass
    raise data_error(f"a cell holds {value!r:.60}; give a single text or number")


class TokenIds(str):
    """A row that came tokenised, without its padding."""

    ids: list[int]
    types: list[int]


def _whole_numbers(value: Any) -> list[int]:
    try:
        plain = cell(value)
        items = re.findall(r"[^][,\s]+", plain) if isinstance(plain, str) else plain or []
        return [int(item if isinstance(item, bool) else str(item)) for item in items]
    except (TypeError, ValueError):
        raise data_error(f"a cell holds {value!r:.60}; give a list of whole numbers") from None


def _token_ids(row: Any) -> TokenIds:
    cells = _cells(row, ID_COLUMNS, False) if isinstance(row, Mapping) else [row, None, None]
    ids, mask, types = map(_whole_numbers, cells)
    if any(other and len(other) != len(ids) for other in (mask, types)):
        raise data_error("a row's lists differ in length; tokenise it again")
    tokens = TokenIds()
    tokens.ids, tokens.types = (
        list(itertools.compress(own, mask or itertools.repeat(1))) for own in (ids, types)
    )
    return tokens


def category_of(text: str) -> str:
    """Trimmed, and with 1.0 as 1."""
    text = text.strip(ASCII_SPACE)
    return whole[1] if (whole := re.fullmatch(r"(-?[0-9]+)\.0*", text)) else text


def number_of(text: str) -> float | None:
    """Takes a decimal comma, unless it could separate thousands."""
    text = text.strip(ASCII_SPACE)
    whole, comma, fraction = text.encode(errors="replace").partition(b",")
    if comma and len(whole) <= 4 and len(fraction) == 3 and whole not in (b"0", b"-0"):
        return None
    return parse_number(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def folded(name: Any) -> str:
    return re.sub("[ _-]", "", str(name).lower())


def _choose_columns(keys: Collection[Any], choices: Sequence[Sequence[str]]) -> Sequence[str]:
    present = set(map(folded, keys))
    for columns in choices:
        if present.issuperset(map(folded, columns)):
            return columns
    absent = next(column for column in choices[0] if folded(column) not in present)
    raise data_error(f"the rows have no {absent!r}; give the columns {list(choices[0])}")


def _cells(row: Any, columns: Sequence[str], needs_keys: bool) -> list[Any]:
    if isinstance(row, Mapping):
        if all(column in row for column in columns):
            return [row[column] for column in columns]
        cells = {folded(name): value for name, value in row.items()}
        if needs_keys and (absent := [c for c in columns if folded(c) not in cells]):
            raise data_error(f"a row has no key {absent[0]!r}; add it, with None for no value")
        return [row.get(column, cells.get(folded(column))) for column in columns]
    values = [row] if isinstance(row, str) or not hasattr(row, "__len__") else list(row)
    if len(values) != len(columns):
        raise data_error(f"a row has {len(values)} values; give one for each of {list(columns)}")
    return values


def read_rows(
    rows: Any,
    columns: Sequence[str],
    other_columns: Sequence[Sequence[str]],
    special: Callable[[Any, Sequence[str]], Row | None],
    *,
    needs_keys: bool,
) -> Iterator[Row]:
    """A row is a mapping from column names, or else its values in the columns' order.

    Mappings that lack `columns` may have one of `other_columns` in their place. `special` is
    asked for each row first.
    """
    if isinstance(rows, str) or (isinstance(rows, Mapping) and not is_table(rows)):
        raise data_error("these are not rows; give a list, even of one")
    remaining = iter(rows_of(rows) if is_table(rows) else rows)
    preview = list(itertools.islice(remaining, PREVIEW_ROWS))
    if mappings := [row for row in preview if isinstance(row, Mapping)]:
        columns = _choose_columns(set().union(*mappings), [columns, *other_columns])
    takes_ids = list(map(folded, columns)) == [folded(ID_COLUMNS[0])]
    for row in itertools.chain(preview, remaining):
        if own := special(row, columns):
            yield own
        elif takes_ids and not isinstance(row, str):
            if isinstance(row, Mapping):
                _cells(row, columns, needs_keys)
            yield [_token_ids(row)]
        else:
            yield [text_of(value) for value in _cells(row, columns, needs_keys)]
