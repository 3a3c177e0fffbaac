"""Finds the files that a spec names, and uploads those that the server lacks."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import grpc

from rankfold._connection import Connection, Outage
from rankfold._convert import message_class, short_names
from rankfold._directory import PREPROCESSING_FILES
from rankfold._errors import InputError, field_error, from_call
from rankfold._hub import HubModel, is_hub_name
from rankfold._progress import byte_bar
from rankfold._spec import TABLE_KEYS, Spec
from rankfold._tables import is_parquet, rows_of, write_json_lines

CHUNK_BYTES = 1 << 20
MAX_FILE_BYTES = 16 << 30
# The second says how a sentence-embedding model pools.
MODEL_FILES = ("config.json", "1_Pooling/config.json", *PREPROCESSING_FILES, "model.safetensors")


def _data_files(spec: Spec, scratch: Path) -> Iterator[tuple[str, Path]]:
    tasks = short_names(spec.message.DESCRIPTOR.fields_by_name["task"].enum_type)
    # The click is the later label, which the names of a data set's labels may not be.
    name_labels = tasks.get(spec.message.task) != "click_prediction"
    for key in (*TABLE_KEYS, "data.tokenizer"):
        name = attrgetter(key)(spec.message)
        if not name or (key, name) == ("data.tokenizer", "bytes"):
            continue
        path = spec.folder / name
        try:
            if name in spec.tables or is_parquet(path):
                rows = rows_of(spec.tables.get(name, path), name_labels)
                # The mark overrules data.encoding, which may be meant for the other file.
                mark = bool(spec.message.data.encoding)
                write_json_lines(rows, path := scratch / key, mark=mark)
            if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"{name} is not a file of at most 16 GiB; name one")
        except FileNotFoundError:
            problem = f"there is no file {path}; paths are relative to the spec, if that is a file"
            raise field_error(key, problem) from None
        except (OSError, ValueError) as error:
            raise field_error(key, str(error), "INVALID_DATA") from error
        yield name, path


def _model_source(key: str, model: str, folder: Path) -> Callable[[str], Path | None]:
    if folder.is_dir():
        return lambda name: folder / name if (folder / name).exists() else None
    if not is_hub_name(model) or folder.exists():
        problem = f"{folder} is not a folder; give a model's folder, a Hugging Face name, or job:ID"
        raise field_error(key, problem, "MODEL_NOT_FOUND")
    return HubModel(model, key).get


def _model_files(spec: Spec, key: str) -> Iterator[tuple[str, Path]]:
    """The server says which are missing."""
    model = attrgetter(key)(spec.message)
    if not model or model.startswith("job:"):
        return
    get = _model_source(key, model, spec.folder / model)
    found = {name: get(name) for name in MODEL_FILES}
    if not found["model.safetensors"] and (index := get("model.safetensors.index.json")):
        try:
            named = set(json.loads(index.read_bytes())["weight_map"].values())
            shards = [name for name in named if re.fullmatch(r"model[^/\\]*\.safetensors", name)]
        except (ValueError, LookupError, TypeError, AttributeError):
            problem = f"{index} is damaged; fetch it again"
            raise field_error(key, problem, "INVALID_DATA") from None
        found |= {shard: get(shard) for shard in shards}
    yield from ((f"{model}/{name}", path) for name, path in found.items() if path)


def _chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


class _Upload:
    def __init__(self, connection: Connection, path: Path, sha256: str, bar: Any) -> None:
        self._connection, self._path, self._sha256, self._bar = connection, path, sha256, bar
        self._offset, self._ask = 0, True
        self._unreadable: OSError | None = None

    def _requests(self, offset: int) -> Iterator[Any]:
        request = message_class("UploadFileRequest")
        yield request(sha256=self._sha256, offset=offset, size_bytes=self._bar.total)
        try:
            for chunk in _chunks(self._path, offset):
                yield request(data=chunk)
                self._bar.update(len(chunk))
        except OSError as error:
            # gRPC runs this in a thread of its own, and would hide the error.
            self._unreadable = error

    def attempt(self, outage: Outage) -> None:
        if self._ask:
            request = message_class("GetUploadRequest")(sha256=self._sha256)
            kept = self._connection.send("GetUpload", request).received_bytes
            # An upload that gets on may outlast any number of outages.
            if kept > self._offset:
                outage.end()
            self._offset = kept if kept <= self._bar.total else 0
        self._bar.update(self._offset - self._bar.n)
        try:
            self._connection.send("UploadFile", self._requests(self._offset), "stream_unary")
        except grpc.RpcError as error:
            if self._unreadable:
                raise self._unreadable from None
            reason = from_call(error).reason
            # Under a rate limit, asking again would take the upload's own turn.
            self._ask = reason != "RATE_LIMITED"
            if not self._offset or reason not in ("INVALID_OFFSET", "CHECKSUM_MISMATCH"):
                raise
            # Another call has the part, or it was damaged.
            self._offset, self._ask = 0, False
            self.attempt(outage)


def _upload(connection: Connection, name: str, path: Path, progress: bool | None) -> str:
    digest, size = hashlib.sha256(), 0
    for chunk in _chunks(path):
        digest.update(chunk)
        size += len(chunk)
    try:
        connection.call("GetFile", sha256=digest.hexdigest())
        return digest.hexdigest()
    except InputError as error:
        if error.reason != "FILE_NOT_FOUND":
            raise
    with byte_bar(f"Uploading {name}", size, progress) as bar:
        connection.retry(_Upload(connection, path, digest.hexdigest(), bar).attempt)
    return digest.hexdigest()


def upload_inputs(connection: Connection, spec: Spec, progress: bool | None) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="rankfold-") as scratch:
        # The data first, because fetching a model may take long.
        paths = dict(_data_files(spec, Path(scratch)))
        for key in ("model.pretrained", "distillation.teacher"):
            paths.update(_model_files(spec, key))
        return {name: _upload(connection, name, path, progress) for name, path in paths.items()}
