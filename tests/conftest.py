import importlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from tests.support.harness import Service
from tools.sample_text import write_rows
from tools.server import ROOT

os.environ.pop("RANKFOLD_SERVER", None)
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the tests that need a real GPU")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        items[:] = [item for item in items if item.get_closest_marker("gpu")]


@pytest.fixture(autouse=True)
def hide_gpus(request, monkeypatch):
    """The other tests expect a CPU's results."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def spec(tmp_path_factory):
    """A job on real text that takes about a second."""
    folder = tmp_path_factory.mktemp("job")
    write_rows(folder / "rows.jsonl", characters=60, rows_per_kind=400)
    job = {
        "task": "text_classification",
        "model": {"width": 64, "feed_forward": 128},
        "data": {"train": "rows.jsonl", "max_length": 32, "vocabulary_size": 1000},
        "method": {"comera": {"max_rank": 8}},
        "optimizer": {"learning_rate": 0.002},
        "training": {"max_steps": 120, "batch_size": 32},
        "resources": {"threads": 1},
    }
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"


@pytest.fixture
def start(tmp_path):
    """Starts servers that share one state directory, and stops them after the test."""
    started = []

    def start_service(*flags, **options):
        started.append(Service(tmp_path, *flags, **options))
        return started[-1]

    yield start_service
    for service in started:
        service.stop()


@pytest.fixture
def service(start):
    return start()


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """Python's own gRPC client, generated from the proto files."""
    folder = tmp_path_factory.mktemp("generated")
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
    sys.path.insert(0, str(folder))
    return SimpleNamespace(
        calls=importlib.import_module("rankfold.v1.training_service_pb2"),
        Stub=importlib.import_module("rankfold.v1.training_service_pb2_grpc").TrainingServiceStub,
        worker=importlib.import_module("rankfold.internal.worker_service_pb2_grpc"),
    )
