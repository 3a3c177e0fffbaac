"""Uploads a file that the server lacks, and goes on after an outage."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from rankfold._connection import Connection, Outage
from rankfold._convert import message_class
from rankfold._errors import InputError, from_call
from rankfold._progress import byte_bar

CHUNK_BYTES = 1 << 20


def chunks_of(path: Path, offset: int = 0) -> Iterator[bytes]:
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
            for chunk in chunks_of(self._path, offset):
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


def upload(connection: Connection, name: str, path: Path, progress: bool | None) -> str:
    """Returns the file's hash."""
    digest, size = hashlib.sha256(), 0
    for chunk in chunks_of(path):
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
