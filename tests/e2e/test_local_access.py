"""A server with no security flags admits only the user who started it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

import rankfold
from tests.support import faults
from tests.support.calls import Code, refusal
from tests.support.harness import Service, eventually, sets
from tests.support.harness import rankfold as run_command
from tools.server import PROGRAMS, token_file

NOBODY = 65534


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def list_by_command(address, retry_seconds=20, tls_ca=None):
    """The reason of the error, or None."""
    flags = [f"--server={address}", f"--retry-seconds={retry_seconds}", "--json"]
    flags += [f"--tls-ca={tls_ca}"] if tls_ca else []
    done = subprocess.run([PROGRAMS / "rankfold", "list", *flags], capture_output=True)
    return json.loads(done.stdout).get("error", {}).get("reason")


def list_by_python(address, **options):
    try:
        with rankfold.Client(address, **options) as client:
            list(client.jobs())
    except rankfold.RankfoldError as error:
        return error.reason
    return None


@pytest.fixture(params=[list_by_command, list_by_python])
def list_jobs(request):
    return request.param


@contextmanager
def other_server(address):
    """Stands in for another user's server. Yields its port, and each call's token or None."""
    tokens = []

    def record(request, context):
        tokens.append(dict(context.invocation_metadata()).get("authorization"))
        context.abort(Code.UNAVAILABLE, "try again")

    calls = {"ListJobs": grpc.unary_unary_rpc_method_handler(record)}
    handler = grpc.method_handlers_generic_handler("rankfold.v1.TrainingService", calls)
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler], options=[("grpc.so_reuseport", 0)])
        port = server.add_insecure_port(address)
        server.start()
        try:
            yield port, tokens
        finally:
            server.stop(None).wait()


@pytest.fixture
def ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no ::1")


def test_every_call_needs_the_token_and_only_its_owner_can_read_that(service, api, connect):
    path = token_file(service.address)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    token, stub = path.read_text().strip(), connect(service)
    for method in api.calls.DESCRIPTOR.services_by_name["TrainingService"].methods:
        request = getattr(api.calls, method.input_type.name)()

        def call(metadata, method=method, request=request):
            sent = iter([request]) if method.client_streaming else request
            answer = getattr(stub, method.name)(sent, metadata=metadata)
            return list(answer) if method.server_streaming else answer

        for wrong in (None, "Bearer ", f"Bearer {token[:-1]}", token):
            metadata = [("authorization", wrong)] if wrong else []
            assert refusal(lambda m=metadata: call(m))[0] == Code.UNAUTHENTICATED, method.name
    service.run("list", "--token-file", path)
    assert service.stop() == 0
    assert not path.exists()
    assert token not in service.log.read_text()


def test_a_client_without_the_file_is_told_the_remedy(service, list_jobs, tmp_path, monkeypatch):
    assert list_jobs(service.address) is None
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list_jobs(service.address) == "UNAUTHENTICATED"
    assert "--tokens" in service.run("list", status=77).stderr


def test_a_token_that_is_given_goes_before_the_file(service, list_jobs, monkeypatch):
    monkeypatch.setenv("RANKFOLD_TOKEN", "that-of-another-server")
    assert list_jobs(service.address) == "UNAUTHENTICATED"
    assert "unset RANKFOLD_TOKEN" in service.run("list", status=77).stderr


def test_a_file_that_others_can_read_is_not_used(service, list_jobs):
    token_file(service.address).chmod(0o644)
    assert list_jobs(service.address) == "UNAUTHENTICATED"


@pytest.fixture
def public_folder(home, monkeypatch):
    """Every user may enter it. It is also the home directory."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("HOME", folder)
        yield Path(folder)


def copy_command(folder):
    """With its libraries, which may lie where only root can read them."""
    linked = subprocess.check_output(["ldd", PROGRAMS / "rankfold"], text=True)
    for library in re.findall(rf"=> ({re.escape(sys.prefix)}\S+)", linked):
        shutil.copy(library, folder)
    return shutil.copy(PROGRAMS / "rankfold", folder)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_a_second_user_can_neither_read_nor_change_anything(public_folder, start, spec):
    service = start()
    service.run("submit", spec, "--id=a", *sets("method=dense", "training.max_steps=1"))
    service.run("wait", "a")
    program = copy_command(public_folder)
    (out := public_folder / "out").mkdir()
    os.chown(out, NOBODY, NOBODY)

    def as_nobody(*words):
        return subprocess.run(
            [program, *words, "--server", service.address],
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            cwd=out,
            env=os.environ | {"LD_LIBRARY_PATH": str(public_folder)},
            capture_output=True,
            text=True,
        )

    for words in (["list"], ["download", "a", "--out", out], ["delete", "a"]):
        done = as_nobody(*words)
        assert done.returncode == 77, done.stderr
    assert "cannot be read" in as_nobody("list", "--token-file", token_file(service.address)).stderr
    assert service.json("get", "a")["state"] == "succeeded"
    assert not any(out.iterdir())


def test_each_server_has_its_own_token(service, list_jobs, tmp_path):
    (tmp_path / "second").mkdir()
    with Service(tmp_path / "second") as second:
        assert [list_jobs(one.address) for one in (service, second)] == [None, None]
        second.run("list", "--token-file", token_file(service.address), status=77)
    assert list_jobs(service.address) is None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "[::1]", "localhost"])
def test_every_name_of_loopback_works(ipv6, start, list_jobs, host):
    service = start(host=host)
    names = {"127.0.0.2": [], "localhost": ["127.0.0.1"]}.get(host, ["localhost"])
    for name in (host, *names):
        assert list_jobs(f"{name}:{service.port}") is None


def test_tls_without_tokens_checks_the_name_that_the_user_gave(start, list_jobs, keys):
    service = start(f"--tls-cert={keys}/server.crt", f"--tls-key={keys}/server.key")
    assert list_jobs(service.address, tls_ca=keys / "ca.crt") is None
    assert list_jobs(f"localhost:{service.port}", tls_ca=keys / "ca.crt") == "TLS_FAILED"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_token_does_not_go_to_another_address_at_the_same_port(ipv6, start, list_jobs, host):
    with other_server("[::1]:0") as (port, tokens):
        start(host=host, port=port)
        assert list_jobs(f"localhost:{port}") is None
        assert not tokens
        assert list_jobs(f"[::1]:{port}", retry_seconds=0) == "SERVER_UNREACHABLE"
    assert set(tokens) == {None}


def test_the_token_does_not_go_to_the_ports_next_holder(start, list_jobs):
    first = start()
    stale = token_file(first.address).read_text()
    faults.kill_server(first)
    with ThreadPoolExecutor(1) as pool:
        with other_server(first.address) as (_, tokens):
            listing = pool.submit(list_jobs, first.address, retry_seconds=120)
            eventually(lambda: tokens)
        # The client that was waiting picks up the new server's token.
        second = start(port=first.port)
        assert listing.result() is None
    assert set(tokens) == {None}
    second.run("list", status=77, env=os.environ | {"RANKFOLD_TOKEN": stale})


def test_a_start_clears_away_the_files_of_killed_servers(start):
    faults.kill_server(start())
    path = token_file(start().address)
    assert list(path.parent.iterdir()) == [path]


def test_a_home_that_cannot_be_written_stops_the_server(start, home):
    (home / ".rankfold").touch()
    with pytest.raises(RuntimeError, match="set HOME to a directory of yours, or give --tokens"):
        start()


def test_insecure_admits_everyone_with_a_warning(start, api, connect):
    service = start("--insecure")
    assert not connect(service).ListJobs(api.calls.ListJobsRequest(), metadata=[]).jobs
    assert any("no authentication" in line["message"] for line in service.log_lines())


def test_a_socket_file_is_its_owners_alone_whatever_the_umask(list_jobs, public_folder):
    path = public_folder / "server.sock"
    flags = [f"--listen=unix:{path}", "--metrics-listen=off", f"--state-dir={public_folder}/state"]
    server = [PROGRAMS / "rankfold-server", *flags]
    with subprocess.Popen(server, stdout=subprocess.PIPE, umask=0) as process:
        try:
            process.stdout.readline()
            assert path.stat().st_mode & 0o077 == 0
            assert list_jobs(f"unix:{path}") is None
        finally:
            process.terminate()


def test_a_private_server_needs_no_home(spec, home):
    run_command("plan", spec)
    assert not any(home.iterdir())
