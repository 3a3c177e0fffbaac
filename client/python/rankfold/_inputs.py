"""Finds the files that a spec names, and makes a call that needs them."""

import difflib
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from rankfold._adapters import WEIGHTS_FILE, base_of, base_weights, is_on_server
from rankfold._connection import Connection
from rankfold._convert import short_names
from rankfold._directory import PREPROCESSING_FILES, WEIGHTS, check_against_result
from rankfold._errors import RankfoldError, field_error
from rankfold._hub import HubModel, is_hub_name
from rankfold._progress import note
from rankfold._shards import FindOnServer, Reference, find_data_files
from rankfold._spec import TABLE_KEYS, Spec
from rankfold._tables import rows_of, write_json_lines
from rankfold._uploads import upload

MAX_FILE_BYTES = 16 << 30
# The second says how a sentence-embedding model pools, and the third marks a PEFT adapter.
MODEL_SETTINGS = ("config.json", "1_Pooling/config.json", "adapter_config.json")
# A server may drop an upload that no job has, while others are being sent.
MOST_UPLOADS = 3

Files = Mapping[str, Path | Reference]
Getter = Callable[[str], Path | None]


def _written(spec: Spec, table: Any, path: Path) -> Path:
    tasks = short_names(spec.message.DESCRIPTOR.fields_by_name["task"].enum_type)
    # The click is the later label, which the names of a data set's labels may not be.
    rows = rows_of(table, name_labels=tasks.get(spec.message.task) != "click_prediction")
    # The mark overrules data.encoding, which may be meant for the other file.
    write_json_lines(rows, path, mark=bool(spec.message.data.encoding))
    return path


def _files_of(spec: Spec, key: str, name: str, scratch: Path, find: FindOnServer) -> Files:
    """By their keys among the job's inputs."""
    files: Files = {name: spec.folder / name}
    if name in spec.tables:
        files = {name: _written(spec, spec.tables[name], scratch / key)}
    elif key in TABLE_KEYS:
        files = find_data_files(key, name, spec.folder, find)
    for file in files.values():
        if isinstance(file, Path) and (file.stat().st_size > MAX_FILE_BYTES or not file.is_file()):
            raise ValueError(
                f"{file} is not a file of at most 16 GiB; name one, several shards, "
                "or one in a --data-root of the server"
            )
    return files


def _data_files(
    spec: Spec, scratch: Path, find: FindOnServer
) -> Iterator[tuple[str, Path | Reference]]:
    for key in (*TABLE_KEYS, "data.tokenizer"):
        name = attrgetter(key)(spec.message)
        if not name or (key, name) == ("data.tokenizer", "bytes"):
            continue
        try:
            yield from _files_of(spec, key, name, scratch, find).items()
        except FileNotFoundError as error:
            path = error.filename or name
            problem = f"there is no file {path}; paths are relative to the spec, if that is a file"
            raise field_error(key, problem) from None
        except (OSError, ValueError) as error:
            raise field_error(key, str(error), "INVALID_DATA") from error


def _is_near(typed: str, name: str) -> bool:
    """Within the few edits that the command allows."""
    edits = sum(
        max(end - start, other_end - other_start)
        for kind, start, end, other_start, other_end in difflib.SequenceMatcher(
            a=typed.lower(), b=name.lower()
        ).get_opcodes()
        if kind != "equal"
    )
    return edits <= (1 if len(typed) <= 3 else min(max(len(typed) // 3, 2), 3))


def _looks_like_path(model: str, parent: Path) -> bool:
    """Such a name may be private, and is not for the hub's eyes."""
    if "@" in model:
        return False
    models = [config.parent.name for config in parent.glob("*/config.json")]
    return (parent / model.split("/")[0]).exists() or any(_is_near(model, own) for own in models)


def _model_source(key: str, model: str, parent: Path) -> tuple[Getter, str]:
    """Also gives the folder's absolute path, or the commit on the hub."""
    folder = parent / model
    if folder.is_dir():
        try:
            check_against_result(folder)
        except ValueError as error:
            raise field_error(key, str(error), "INVALID_DATA") from None
        origin = str(folder.resolve()).encode(errors="replace").decode()
        return lambda name: folder / name if (folder / name).exists() else None, origin
    if not is_hub_name(model) or _looks_like_path(model, parent):
        problem = (
            f"{folder} is not a folder; give a model's folder, job:ID, or a Hugging Face name, "
            "with @main after one that looks like a path here"
        )
        raise field_error(key, problem, "MODEL_NOT_FOUND")
    hub = HubModel(model, key)
    return hub.get, hub.commit


def _weights(key: str, get: Getter) -> list[str]:
    if get(WEIGHTS) or not (index := get("model.safetensors.index.json")):
        return [WEIGHTS]
    try:
        named = set(json.loads(index.read_bytes())["weight_map"].values())
        return [name for name in named if WEIGHTS_FILE.fullmatch(name)]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise field_error(key, f"{index} is damaged; fetch it again", "INVALID_DATA") from None


def _base_files(key: str, model: str, folder: Path, get: Getter) -> dict[str, Path]:
    if not (base := base_of(get("config.json"))) or is_on_server(base, folder):
        return {}
    try:
        return {f"{model}/base/{name}": path for name, path in base_weights(base, folder).items()}
    except ValueError as error:
        raise field_error(key, f"{model}: {error}", "INVALID_DATA") from None


class Inputs:
    """A spec's files."""

    def __init__(self, connection: Connection, spec: Spec, progress: bool | None) -> None:
        self._connection, self._spec, self._progress = connection, spec, progress

    @contextmanager
    def files(self, check: Callable[[str, Files], object]) -> Iterator[Files]:
        """`check` gets each model's name and settings, before its weights are fetched."""
        with tempfile.TemporaryDirectory(prefix="rankfold-") as scratch:
            # The data first, because fetching a model may take long.
            files = dict(_data_files(self._spec, Path(scratch), self._find))
            for key in ("model.pretrained", "distillation.teacher"):
                files |= self._model_files(key, check)
            yield files

    def call(self, name: str, **fields: Any) -> Any:
        def check(_model: str, settings: Files) -> None:
            self._call("ValidateJob", settings, {"models_only": True})

        with self.files(check) as files:
            return self._call(name, files, fields)

    def _find(self, path: str) -> Sequence[Any]:
        try:
            return list(self._connection.call("FindFiles", path=path).files)
        except UnicodeError:
            return []
        except RankfoldError as error:
            if error.reason != "NOT_IN_DATA_ROOT":
                raise
            return []

    def _model_files(self, key: str, check: Callable[[str, Files], object]) -> Files:
        """The server says which are missing."""
        model = attrgetter(key)(self._spec.message)
        if not model or model.startswith("job:"):
            return {}
        get, origin = _model_source(key, model, self._spec.folder)

        def present(*names: str) -> dict[str, Path]:
            return {f"{model}/{name}": path for name in names if (path := get(name))}

        if settings := present(*MODEL_SETTINGS, *PREPROCESSING_FILES):
            check(model, settings)
        return {
            **settings,
            **present(*_weights(key, get)),
            **_base_files(key, model, self._spec.folder / model, get),
            f"{model}/@origin": Reference(origin),
        }

    def _upload(self, files: Files) -> dict[str, str]:
        return {
            name: file.text
            if isinstance(file, Reference)
            else upload(self._connection, name, file, self._progress)
            for name, file in files.items()
        }

    def _call(self, name: str, files: Files, fields: dict[str, Any]) -> Any:
        request = fields | {"spec": self._spec.message, "inputs": self._upload(files)}
        uploads, report_waits = 1, True
        while True:
            try:
                return self._connection.call(name, report_waits=report_waits, **request)
            except RankfoldError as error:
                if error.reason == "READERS_BUSY" and report_waits:
                    note(f"waiting: {error.message}", self._progress)
                    report_waits = False
                elif error.reason == "FILE_NOT_FOUND" and uploads < MOST_UPLOADS:
                    request["inputs"], uploads = self._upload(files), uploads + 1
                else:
                    raise
