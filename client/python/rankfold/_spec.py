"""Reads a spec, from a file or a mapping, exactly as the command does."""

import difflib
import math
import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml

from rankfold._connection import StrPath
from rankfold._convert import is_map, is_repeated, message_class, short_names
from rankfold._errors import InputError
from rankfold._numbers import ASCII_SPACE, parse_number
from rankfold._shards import names_files
from rankfold._spec_file import read_documents
from rankfold._tables import is_table

SpecLike = StrPath | Mapping[str, Any]

# These take a table in memory too.
TABLE_KEYS = ("data.train", "data.eval", "distillation.unlabelled")

SECONDS = {"ns": Fraction(1, 10**9), "us": Fraction(1, 10**6), "ms": Fraction(1, 1000)}
SECONDS |= {"s": Fraction(1), "m": Fraction(60), "h": Fraction(3600)}
DURATION = rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(SECONDS)})"
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def suggest(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, names := list(choices), n=1, cutoff=0.7)
    return f'did you mean "{close[0]}"?' if close else f"choose from {', '.join(names)}"


def _bytes(text: str) -> int | None:
    match = re.fullmatch(r"(.+)([KMGTkmgt])(i?)B?", text)
    # Kubernetes leaves the B out, and its m is a thousandth.
    if match and match[2] == "m" and not text.endswith("B"):
        return None
    if not match or (count := parse_number(match[1])) is None or abs(count) >= 1e6:
        return None
    unit: int = (1024 if match[3] else 1000) ** ("KMGT".index(match[2].upper()) + 1)
    return math.floor(count * unit + 0.5)


def _whole(name: str, text: str, bits: int) -> int:
    sized = name in ("max_memory", "target_bytes")
    number = _bytes(text) if sized else None
    if re.fullmatch("[-+]?[0-9]{1,30}", text.strip(ASCII_SPACE)):
        number = int(text)
    # Past that, a float may not be the number that was written.
    elif (real := parse_number(text)) is not None and abs(real) < 1e15 and real == int(real):
        number = int(real)
    if number is None:
        remedy = "a number of bytes, or one like 512MiB" if sized else "a whole number, in digits"
        raise ValueError(f"is {text!r}; write {remedy}")
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise ValueError(f"{text!r} is far too large; lower it")
    return number


def _seconds(text: str) -> float | None:
    count, days, rest = text.partition("d")
    if days:
        first, others = parse_number(count), _seconds(rest) if rest[-1:].isalpha() else None
        return None if first is None or (rest and others is None) else 86400 * first + (others or 0)
    if not re.fullmatch(f"[-+]?({DURATION})+", text):
        return parse_number(text)
    # Summed exactly, so that the command sends the same number.
    total = sum(Fraction(count) * SECONDS[unit] for count, unit in re.findall(DURATION, text))
    return float(-total if text.startswith("-") else total)


def _real(name: str, text: str) -> float:
    timed = name.endswith("_seconds")
    if (number := _seconds(text) if timed else parse_number(text)) is not None:
        return number
    remedy = "seconds, or a time like 30m, 12h or 2d" if timed else "a number, like 0.5"
    raise ValueError(f"is {text!r}; write {remedy}")


def _scalar(field: Any, value: Any) -> Any:
    """Raises ValueError with what is wrong."""
    if isinstance(value, yaml.ScalarNode):
        value = value.value
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bool):
        value = str(value).lower()
    if not isinstance(value, str) and (
        hasattr(value, "__len__") or not hasattr(value, "__float__")
    ):
        raise ValueError("takes a single text or number; give just one")
    text = str(value)
    if field.enum_type:
        names = short_names(field.enum_type)
        for number, name in names.items():
            if text.lower() == name or text == field.enum_type.values_by_number[number].name:
                return number
        raise ValueError(f"{text!r} is unknown; {suggest(text, names.values())}")
    if field.type == field.TYPE_STRING:
        return text.encode().decode()
    if field.type == field.TYPE_BOOL:
        if text.lower() not in TRUTHS:
            raise ValueError(f"is {text!r}; write true or false")
        return TRUTHS[text.lower()]
    if field.type == field.TYPE_DOUBLE:
        return _real(field.name, text)
    return _whole(field.name, text, 32 if field.type == field.TYPE_INT32 else 64)


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, yaml.Node) and value.tag.endswith(":null"))


def _pairs(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, yaml.MappingNode):
        return list(value.value)
    return list(value.items()) if isinstance(value, Mapping) else None


def _text(value: Any) -> str:
    if isinstance(value, yaml.Node):
        return value.value if isinstance(value, yaml.ScalarNode) else ""
    return str(value)


def _rival(message: Any, field: Any) -> str | None:
    """The other member of the field's oneof that is set."""
    chosen = field.containing_oneof and message.WhichOneof(field.containing_oneof.name)
    return chosen if chosen != field.name else None


def _path_of_key(descriptor: Any, key: str) -> str | None:
    """Such as "training.epochs" for "epochs"."""
    if key in descriptor.fields_by_name:
        return key
    for field in descriptor.fields:
        # Each method has its own keys, so another's would be a wrong guess.
        if not field.message_type or is_map(field) or descriptor.name == "MethodSpec":
            continue
        if inner := _path_of_key(field.message_type, key):
            return f"{field.name}.{inner}"
    return None


class Spec:
    """Takes YAML as nodes, because they have lines, and because `no` and `010` must stay text."""

    def __init__(self, spec: SpecLike, overrides: Mapping[str, Any] | None) -> None:
        self.message = message_class("JobSpec")()
        # Where relative paths start.
        self.folder = Path()
        # Tables in memory, by the names that stand for them in the message.
        self.tables: dict[str, Any] = {}
        self._file = ""
        self._faults: list[tuple[str, str]] = []
        # The keys whose values in the spec do not count.
        self._replaced = set(overrides or ())
        if isinstance(spec, Mapping):
            self._read_message(spec, "", self.message)
        else:
            self._read_file(Path(spec))
        self._replaced.clear()
        for key, value in (overrides or {}).items():
            self._override(key, value)
        if self._faults:
            lines, fields = zip(*self._faults[:10], strict=True)
            raise InputError("\n".join(lines), "INVALID_SPEC", fields)

    def _read_file(self, path: Path) -> None:
        self.folder, self._file = path.parent, path.name
        roots = [root for root in read_documents(path) if not _is_null(root)]
        if len(roots) > 1:
            self._complain(roots[1], "", "starts a second spec; keep one in a file")
        elif roots:
            self._read_message(roots[0], "", self.message)

    def _complain(self, value: Any, path: str, problem: str) -> None:
        place = [path] if path else []
        if isinstance(value, yaml.Node):
            place.insert(0, f"{self._file}, line {value.start_mark.line + 1}")
        self._faults.append((f"{', '.join(place)}: {problem}", path))

    def _find(self, key: Any, path: str, message: Any) -> Any:
        fields = message.DESCRIPTOR.fields
        for field in fields:
            if _text(key) in (field.name, field.json_name):
                return field
        home = _path_of_key(self.message.DESCRIPTOR, _text(key))
        remedy = suggest(home, [home]) if home else suggest(_text(key), (f.name for f in fields))
        self._complain(key, path, f"is unknown; {remedy}")
        return None

    def _has_rival(self, key: Any, path: str, message: Any, field: Any, remedy: str) -> bool:
        if chosen := _rival(message, field):
            self._complain(key, path, f"cannot go with {chosen}; {remedy}")
            return True
        return False

    def _override(self, path: str, value: Any) -> None:
        *parents, last = path.split(".")
        message = self.message
        for key in parents:
            if not (field := self._find(key, path, message)):
                return
            if not field.message_type or is_map(field):
                self._complain(key, path, f"{key} is set as a whole; override that")
                return
            # There is nothing to unset under a method that was not chosen.
            if value is None and _rival(message, field):
                return
            if self._has_rival(key, path, message, field, f"first set method to {key}"):
                return
            message = getattr(message, field.name)
            message.SetInParent()
        if field := self._find(last, path, message):
            message.ClearField(field.name)
            self._read_field(value, path, message, field)

    def _read_message(self, value: Any, path: str, message: Any) -> None:
        if message.DESCRIPTOR.name == "MethodSpec" and isinstance(value, str | yaml.ScalarNode):
            value = {_text(value).lower(): None}
        if (pairs := _pairs(value)) is None:
            self._complain(value, path, "needs keys and values; write it like {key: value}")
            return
        seen = set()
        for key, item in pairs:
            inner = f"{path}.{_text(key)}".removeprefix(".")
            if not (field := self._find(key, inner, message)):
                continue
            if field.name in seen:
                self._complain(key, inner, "is given twice; keep one")
            elif not (
                self._has_rival(key, inner, message, field, "keep one") or inner in self._replaced
            ):
                self._read_field(item, inner, message, field)
            seen.add(field.name)

    def _name_data(self, value: Any, path: str) -> Any:
        """One text for a list of shards, or for a table."""
        if isinstance(value, yaml.SequenceNode):
            names = list(map(_text, value.value))
            return "\n".join(names) if all(names) else value
        if isinstance(value, list) and names_files(value, self.folder):
            return "\n".join(map(os.fspath, value))
        if not is_table(value):
            return value
        self.tables[f"<{path}>"] = value
        return f"<{path}>"

    def _read_field(self, value: Any, path: str, message: Any, field: Any) -> None:
        target = getattr(message, field.name)
        if field.message_type and not is_map(field):
            target.SetInParent()
        if _is_null(value):
            return
        if path in TABLE_KEYS:
            value = self._name_data(value, path)
        try:
            if is_map(field):
                self._read_map(value, target, *field.message_type.fields)
            elif field.message_type:
                self._read_message(value, path, target)
            elif is_repeated(field):
                items = value.value if isinstance(value, yaml.SequenceNode) else value
                many = isinstance(items, Iterable) and not isinstance(items, str | Mapping)
                target.extend([_scalar(field, item) for item in (items if many else [items])])
            else:
                setattr(message, field.name, _scalar(field, value))
        except UnicodeError:
            self._complain(value, path, "is not valid Unicode; remove the broken character")
        except ValueError as error:
            self._complain(value, path, str(error))

    @staticmethod
    def _read_map(value: Any, target: Any, text_field: Any, value_field: Any) -> None:
        if (pairs := _pairs(value)) is None:
            raise ValueError("needs keys and values; write it like {a: b, c: d}")
        for key, item in pairs:
            if (name := _scalar(text_field, key)) in target:
                raise ValueError(f"has {name!r} twice; keep one")
            if _is_null(item):
                raise ValueError(f"{name!r} has no value; give one, or remove the key")
            target[name] = _scalar(value_field, item)
