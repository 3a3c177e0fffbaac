"""Queues, cancellation, crashes and restarts."""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.error
from pathlib import Path

import pytest

from tests.support.harness import ENDLESS, Service, command, eventually, is_running
from tools.server import PROGRAMS


def test_cancel_stops_running_and_waiting_jobs(service, spec):
    for name in ("running", "waiting"):
        service.run("submit", spec, "--id", name, *ENDLESS)
    service.run("submit", spec, "--id=last")
    worker = service.await_training("running")
    metrics = service.scrape()
    assert metrics['rankfold_jobs{state="pending"}'] == 2
    assert metrics['rankfold_busy_slots{device="cpu"}'] == 1
    assert metrics['rankfold_job_memory_bytes{component="weights",job_id="running"}'] > 0
    assert metrics['rankfold_job_remaining_seconds{job_id="running"}'] > 0
    assert not any("waiting" in series for series in metrics)
    assert "still running" in service.run("download", "running", "--out=x", status=2).stderr

    assert service.json("cancel", "waiting")["attempt"] == 0
    for _ in range(2):
        assert service.json("cancel", "running")["state"] == "cancelled"
    assert not is_running(worker)
    service.run("wait", "running", status=3)
    service.run("wait", "last")
    assert "already succeeded" in service.run("cancel", "last", status=2).stderr
    listed = service.run("list").stdout.splitlines()[1:]
    assert [line.split()[:2] for line in listed] == [
        ["last", "succeeded"],
        ["waiting", "cancelled"],
        ["running", "cancelled"],
    ]


def test_a_crash_retries_then_fails_only_its_own_job(start, spec):
    service = start("--cpu-slots=2", "--retries=1")
    for name in ("victim", "neighbour"):
        service.run("submit", spec, "--id", name, *ENDLESS)
    neighbour = service.await_training("neighbour")
    for attempt in (1, 2):
        os.kill(service.await_training("victim", attempt), signal.SIGKILL)
    job = service.json("wait", "victim", status=1)
    assert (job["attempt"], job["error"]["reason"]) == (2, "WORKER_CRASHED")
    assert "signal 9" in job["error"]["message"]

    service.run("submit", spec, "--id=next")
    service.run("wait", "next")
    assert service.await_training("neighbour") == neighbour
    assert is_running(neighbour)
    assert service.scrape()['rankfold_worker_restarts_total{reason="crash"}'] == 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_jobs_and_watchers_outlive_the_server(start, spec, ending):
    first = start("--retries=0")
    first.run("submit", spec, "--id=a", *ENDLESS)
    for name in "bc":
        first.run("submit", spec, "--id", name)
    watcher = first.spawn("watch", "a", "--json", "--retry-seconds=120")
    seen = [watcher.stdout.readline()]
    worker = first.await_training("a")
    first.process.send_signal(ending)
    assert first.process.wait() == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not is_running(worker))

    second = start("--retries=0", port=first.port)
    second.await_training("a", attempt=2)
    second.run("cancel", "a")
    b, c = (second.json("wait", name) for name in "bc")
    assert b["end_time"] <= c["start_time"]
    assert second.json("submit", spec, "--id=b") == b
    seen += watcher.stdout.readlines()
    assert watcher.wait() == 3
    assert [json.loads(line) for line in seen] == second.events("a", status=3)


def test_a_lost_server_never_looks_like_success(service, spec):
    service.run("submit", spec, "--id=a", *ENDLESS)
    watcher = service.spawn("watch", "a", "--json", "--retry-seconds=0.3")
    watcher.stdout.readline()
    service.stop()
    assert "cannot reach" in watcher.communicate()[1]
    assert watcher.returncode == 75


def test_one_id_makes_one_job(service, spec, tmp_path):
    data = shutil.copy(spec.parent / "rows.jsonl", tmp_path)
    submit = ("submit", spec, "--id=once", f"--set=data.train={data}")
    racers = [service.spawn(*submit) for _ in range(6)]
    assert {racer.communicate()[0] for racer in racers} == {"once\n"}
    assert len(service.json("list")["jobs"]) == 1
    assert "Uploading" not in service.run(*submit).stderr
    assert "another spec" in service.run(*submit, "--set=training.seed=5", status=2).stderr
    with (tmp_path / "rows.jsonl").open("a") as file:
        file.write('{"text": "one more", "label": "prose"}\n')
    assert "other data" in service.run(*submit, status=2).stderr


def test_a_second_server_names_the_conflict(service, tmp_path):
    metrics = service.metrics_url.split("/")[2]
    for listen, metrics_listen, state, message in [
        ("127.0.0.1:0", "off", service.state, "another rankfold-server is using"),
        (service.address, "off", tmp_path / "other", f"cannot listen on {service.address}"),
        ("127.0.0.1:0", metrics, tmp_path / "other", f"cannot serve metrics on {metrics}"),
    ]:
        flags = ["--listen", listen, "--metrics-listen", metrics_listen, "--state-dir", state]
        done = subprocess.run(
            [PROGRAMS / "rankfold-server", *flags], capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 1
        assert message in done.stderr
    assert service.state.stat().st_mode & 0o777 == 0o700


def test_a_job_waits_with_a_reason_while_workers_cannot_start(start, spec, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    shutil.copy(PROGRAMS / "rankfold-server", programs)
    shutil.copy(shutil.which("false"), programs / "rankfold-worker")
    service = start(programs=programs)
    service.run("submit", spec, "--id=a")
    eventually(lambda: "cannot start" in service.json("get", "a")["waiting"]["message"])
    health = ["grpcurl", "-plaintext", service.address, "grpc.health.v1.Health/Check"]
    eventually(lambda: b'"NOT_SERVING"' in subprocess.check_output(health))
    with pytest.raises(urllib.error.HTTPError, match="503"):
        service.scrape("/readyz")
    service.scrape("/healthz")

    (programs / "rankfold-worker").unlink()
    (programs / "rankfold-worker").symlink_to(PROGRAMS / "rankfold-worker")
    assert service.json("wait", "a")["attempt"] == 1
    assert b'"SERVING"' in subprocess.check_output(health)


def test_a_private_job_fails_with_the_log_if_workers_cannot_start(spec, tmp_path):
    for name in ("rankfold", "rankfold-server"):
        shutil.copy(PROGRAMS / name, tmp_path)
    (tmp_path / "rankfold-worker").write_text("#!/bin/sh\necho a library is missing; exit 127\n")
    (tmp_path / "rankfold-worker").chmod(0o755)
    run = [tmp_path / "rankfold", "run", spec, "--out", tmp_path / "model"]
    done = subprocess.run(run, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "a library is missing" in done.stderr


def test_the_advice_for_saving_a_private_jobs_model_works(spec, tmp_path):
    out = tmp_path / "model"
    out.mkdir()
    process = subprocess.Popen(
        command("run", spec, "--out", out, "--id=kept"),
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
    )
    # The download waits for this lock, and then finds a file in its way.
    lock = os.open(out, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    process.stderr.readline()
    (out / "vocab.txt").write_text("mine")
    os.close(lock)
    advice = process.stderr.read()
    assert process.wait() == 2
    assert "rankfold download kept --out DIR --server " in advice
    with Service(Path(re.search(r"--state-dir (.*?)`", advice)[1]).parent) as service:
        service.run("download", "kept", "--out", tmp_path / "other")
    assert (tmp_path / "other" / "model.safetensors").exists()


def interrupt(process, number=signal.SIGTERM):
    while not process.stderr.readline().startswith("step 1/"):
        assert process.poll() is None
    process.send_signal(number)
    return process.communicate()[1]


def test_an_interrupt_leaves_a_shared_servers_job_running(service, spec, tmp_path):
    process = service.spawn("run", spec, "--id=a", "--out", tmp_path / "model", *ENDLESS)
    assert "rankfold watch a" in interrupt(process)
    assert process.returncode == 128 + signal.SIGTERM
    assert service.json("get", "a")["state"] == "running"


def test_an_interrupt_cancels_a_private_job_and_cleans_up(spec, tmp_path):
    # Longer than a socket's path may be.
    scratch = tmp_path / ("a b%20" * 25)
    scratch.mkdir()
    process = subprocess.Popen(
        command("run", spec, "--out", tmp_path / "model", *ENDLESS),
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
    )
    interrupt(process, signal.SIGINT)
    assert process.returncode == 3
    assert list(scratch.iterdir()) == []
