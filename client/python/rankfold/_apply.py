"""Predicts, evaluates or exports in one call, which leaves nothing on the server."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc

from rankfold._connection import Connection, Outage
from rankfold._convert import message_class, typed
from rankfold._directory import WEIGHTS, Fetch
from rankfold._errors import InputError, UnavailableError, require_success
from rankfold._inputs import Files, Inputs
from rankfold._shards import Reference
from rankfold._spec import Spec
from rankfold._uploads import chunks_of
from rankfold.types import Job, Result

# Sending so little takes no longer than asking whether the model can run.
SMALL_MODEL_BYTES = 16 << 20

Save = Callable[[Fetch, Result], None]


def _next(responses: Iterator[Any]) -> Any:
    if (response := next(responses, None)) is None:
        # A proxy may have ended the stream as if all were well.
        raise UnavailableError("the stream ended early; call again", "SERVER_UNREACHABLE")
    return response


class Apply:
    def __init__(
        self, connection: Connection, spec: Spec, progress: bool | None, checkpoint: str = ""
    ) -> None:
        """With `checkpoint`, the spec is empty, and that model comes as an export does."""
        self._connection, self._spec, self._checkpoint = connection, spec, checkpoint
        self._inputs = Inputs(connection, spec, progress)
        self._unreadable: OSError | None = None
        self._versions: dict[str, tuple[int, ...]] = {}
        self.predictions: list[dict[str, Any]] = []

    def run(self, save: Save | None = None) -> Job:
        """Returns the outcome, or raises JobFailedError."""
        with self._inputs.files(self._check) as files:
            job = self._connection.retry(lambda outage: self._attempt(files, save, outage))
        return job if self._checkpoint else require_success(job)

    def _requests(self, files: Files, **fields: Any) -> Iterator[Any]:
        request = message_class("ApplyModelRequest")
        in_place = {name: file.text for name, file in files.items() if isinstance(file, Reference)}
        yield request(spec=self._spec.message, inputs=in_place, **fields)
        try:
            for name, file in files.items():
                if isinstance(file, Path):
                    yield request(file=name, size_bytes=file.stat().st_size)
                    yield from (request(data=chunk) for chunk in chunks_of(file))
        except OSError as error:
            # gRPC runs this in a thread of its own, and would hide the error.
            self._unreadable = error
            raise

    def _start(self, files: Files, **fields: Any) -> Any:
        return self._connection.send("ApplyModel", self._requests(files, **fields), "stream_stream")

    def _check(self, model: str, settings: Files) -> None:
        weights = self._spec.folder / model / WEIGHTS
        if not (weights.is_file() and weights.stat().st_size < SMALL_MODEL_BYTES):
            self._connection.retry(lambda _: list(self._start(settings, models_only=True)))

    def _attempt(self, files: Files, save: Save | None, outage: Outage) -> Job:
        for name, file in files.items():
            if isinstance(file, Path):
                status = file.stat()
                version = (status.st_ino, status.st_size, status.st_mtime_ns)
                # The rest of the predictions must belong with the earlier ones.
                if self._versions.setdefault(name, version) != version and self.predictions:
                    problem = f"{name} has changed during an outage of the server; predict again"
                    raise InputError(problem, "FILE_CHANGED")
        call = self._start(files, skip_lines=len(self.predictions), checkpoint=self._checkpoint)

        def fetch(_name: str, _offset: Callable[[], int]) -> Iterator[tuple[str, bytes]]:
            content = _next(call).content
            missing = content.size_bytes
            yield content.sha256, b""
            while missing > 0:
                data = _next(call).data
                missing -= len(data)
                yield "", data

        try:
            unfinished = b""
            while not (response := _next(call)).HasField("job"):
                outage.end()
                # The rest of the lines must not come from a later one.
                if response.checkpoint:
                    self._spec.message.model.pretrained = response.checkpoint
                *lines, unfinished = (unfinished + response.predictions).split(b"\n")
                self.predictions += map(json.loads, lines)
            job = typed(Job, response.job)
            if save and job.result:
                save(fetch, job.result)
            # The server has removed the call's files by the stream's end.
            next(call, None)
            return job
        except grpc.RpcError:
            if self._unreadable:
                raise self._unreadable from None
            raise
        finally:
            call.cancel()
