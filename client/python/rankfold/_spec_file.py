"""Reads a spec file into YAML nodes, as the command does."""

import codecs
import json
import re
from pathlib import Path

import yaml

from rankfold._errors import InputError

MAX_FILE_BYTES = 64 << 10
# The first that fits. UTF-32's mark starts as UTF-16's does.
ENCODINGS = {
    codecs.BOM_UTF32_LE: "UTF-32LE",
    codecs.BOM_UTF32_BE: "UTF-32BE",
    codecs.BOM_UTF16_LE: "UTF-16LE",
    codecs.BOM_UTF16_BE: "UTF-16BE",
    codecs.BOM_UTF8: "UTF-8",
    b"": "UTF-8",
}
SURROGATES = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\.", re.I)


class _Loader(yaml.SafeLoader):
    def scan_to_next_token(self) -> None:
        """YAML allows tabs between tokens, though not as indentation. PyYAML alone does not."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()


def _fault(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path.name}, line {line}: {problem}", "INVALID_SPEC")


def _decode(path: Path, content: bytes) -> str:
    mark, encoding = next(item for item in ENCODINGS.items() if content.startswith(item[0]))
    content = content.removeprefix(mark)
    try:
        if "\0" not in (text := content.decode(encoding)):
            return text
    except UnicodeDecodeError as error:
        text = content[: error.start].decode(encoding)
    line = text.partition("\0")[0].count("\n") + 1
    raise _fault(path, line, f"is not {encoding} text; save the file as UTF-8")


def _as_yaml(text: str) -> str:
    """Valid JSON may have what PyYAML misreads: a character as two escapes, and tabs anywhere."""
    try:
        json.loads(text)
    except ValueError:
        return text

    def joined(escape: re.Match[str]) -> str:
        return escape[0] if len(escape[0]) == 2 else str(json.loads(f'"{escape[0]}"'))

    return SURROGATES.sub(joined, text).replace("\t", " ")


def read_documents(path: Path) -> list[yaml.Node]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError("it is larger than 64.0 KiB")
        return list(yaml.compose_all(_as_yaml(_decode(path, content)), _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "check the brackets, and indent with spaces"
        raise _fault(path, line, f"is not valid YAML or JSON ({error.problem}); {remedy}") from None
    except RecursionError:
        problem = "it is nested too deeply"
    except (OSError, ValueError, yaml.YAMLError) as error:
        problem = " ".join(str(error).split())
    raise InputError(
        f"cannot read {path} ({problem}); give a job spec in YAML or JSON", "INVALID_SPEC"
    )
