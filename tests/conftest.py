import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.harness import Service, count_gpus, rankfold, sets
from tools.sample_text import write_rows

for variable in list(os.environ):
    if variable.startswith(("RANKFOLD_SERVER", "RANKFOLD_TOKEN", "RANKFOLD_TLS")):
        del os.environ[variable]
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only tests/gpu, on a real GPU")
    parser.addoption("--chaos-jobs", type=int, default=20, help="the chaos test's length")
    parser.addoption("--chaos-seed", type=int, default=1)
    parser.addoption("--cluster", action="store_true", help="see ./run help")
    parser.addoption("--cluster-spec", help="a job for the Slurm test to train in place of its own")
    parser.addoption("--sanitize", action="store_true", help="see ./run help")


def pytest_configure(config):
    if config.getoption("--gpu") and not count_gpus():
        raise pytest.UsageError("--gpu: nvidia-smi lists no GPU; run this on a machine with one")


SERVER_TESTS = (
    "api",
    "chaos",
    "data_roots",
    "lifecycle",
    "limits",
    "local_access",
    "lost_database",
    "recovery",
    "replicas",
    "scheduling",
    "scoring",
    "security",
    "storage",
)


def pytest_ignore_collect(collection_path, config):
    wanted = {f"test_{name}.py" for name in SERVER_TESTS}
    if config.getoption("--sanitize") and collection_path.is_file():
        return collection_path.name not in wanted
    return None


def pytest_collection_modifyitems(config, items):
    cluster = config.getoption("--cluster")
    items[:] = [item for item in items if bool(item.get_closest_marker("cluster")) == cluster]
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


@pytest.fixture(scope="session")
def base(spec):
    """A dense model beside `spec`. It is barely trained, and leaves much to hold out."""
    settings = sets(
        "method=dense", "training.max_steps=2", "data.holdout=0.5", "resources.device=cpu"
    )
    rankfold("run", spec, "--out", spec.parent / "base", *settings)


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with NAME.crt and NAME.key. Only `other` is not signed by `ca`."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("ca", "other", "server", "one", "two"):
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-noenc",
            "-subj",
            f"/CN={name}",
            "-keyout",
            f"{name}.key",
            "-out",
            f"{name}.crt",
        ]
        if name not in ("ca", "other"):
            command += ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        if name in ("server", "other"):
            command += ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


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


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Service(
        tmp_path_factory.mktemp("server"), environment={"CUDA_VISIBLE_DEVICES": ""}
    ) as one:
        yield one


@pytest.fixture
def service(start):
    return start()


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    # Not at the top, because tests/gpu runs where there is no gRPC for Python.
    from tools.stubs import generate

    return generate(tmp_path_factory.mktemp("generated"))


@pytest.fixture
def connect(api):
    """Gives a stub for a service, on a connection of its own."""
    from tools.stubs import open_channel

    with ExitStack() as channels:

        def stub_for(service, *options):
            options = [("grpc.use_local_subchannel_pool", 1), *options]
            return api.Stub(channels.enter_context(open_channel(service.address, options)))

        yield stub_for


@pytest.fixture(autouse=True)
def no_sanitizer_reports(request, tmp_path_factory, monkeypatch):
    """Under `./run test --sanitize`, also from a process that a test does not wait for."""
    if not request.config.getoption("--sanitize"):
        yield
        return
    folder = tmp_path_factory.mktemp("reports")
    # The library of faults is preloaded ahead of the sanitizer's.
    monkeypatch.setenv("ASAN_OPTIONS", f"log_path={folder}/address:verify_asan_link_order=0")
    monkeypatch.setenv("UBSAN_OPTIONS", f"log_path={folder}/undefined:print_stacktrace=1")
    yield
    assert not [report.read_text() for report in folder.iterdir()]
