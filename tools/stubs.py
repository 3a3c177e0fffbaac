"""Python's own gRPC client, generated from the proto files."""

import importlib
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc

import rankfold
from tools.server import ROOT, token_file

# A proxy in the environment cannot reach loopback.
DIRECT = [("grpc.enable_http_proxy", 0)]


def authorization(address: str) -> list[tuple[str, str]]:
    """A call's metadata, with the token that the server has generated, if it has."""
    try:
        return [("authorization", f"Bearer {token_file(address).read_text().strip()}")]
    except FileNotFoundError:
        return []


class _Authorizer(
    grpc.UnaryUnaryClientInterceptor,  # type: ignore[misc]
    grpc.UnaryStreamClientInterceptor,  # type: ignore[misc]
    grpc.StreamUnaryClientInterceptor,  # type: ignore[misc]
    grpc.StreamStreamClientInterceptor,  # type: ignore[misc]
):
    def __init__(self, address: str) -> None:
        self._address = address

    def _intercept(self, proceed: Callable[[Any, Any], Any], details: Any, request: Any) -> Any:
        if details.metadata is None:
            details = details._replace(metadata=authorization(self._address))
        return proceed(details, request)

    intercept_unary_unary = intercept_unary_stream = _intercept
    intercept_stream_unary = intercept_stream_stream = _intercept


def open_channel(address: str, options: Sequence[tuple[str, int]] = ()) -> Any:
    """A call on it that is given no metadata gets the server's current token."""
    channel = grpc.insecure_channel(address, [*DIRECT, *options])
    return grpc.intercept_channel(channel, _Authorizer(address))


def generate(folder: Path) -> SimpleNamespace:
    subprocess.run(
        [
            "protoc",
            f"-I{ROOT / 'proto'}",
            f"-I{sysconfig.get_path('purelib')}",
            f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}",
            f"--python_out={folder}",
            f"--grpc_out={folder}",
            *(ROOT / "proto" / "rankfold").rglob("*.proto"),
        ],
        check=True,
    )
    return load(folder)


def load(folder: Path) -> SimpleNamespace:
    # The client's package has the name that these modules are generated under.
    rankfold.__path__.append(str(folder / "rankfold"))
    return SimpleNamespace(
        calls=importlib.import_module("rankfold.v1.training_service_pb2"),
        Job=importlib.import_module("rankfold.v1.job_pb2").Job,
        Stub=importlib.import_module("rankfold.v1.training_service_pb2_grpc").TrainingServiceStub,
        worker=importlib.import_module("rankfold.internal.worker_service_pb2_grpc"),
        worker_calls=importlib.import_module("rankfold.internal.worker_service_pb2"),
    )
