"""A full disk, retention, and transfers that break off."""

import errno
import gzip
import os
import random
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import faults
from tests.support.calls import refusal, sha256_of
from tests.support.harness import ENDLESS, Service, all_of, eventually, rankfold, sets
from tests.support.links import unreliable_link
from tools.server import PROGRAMS, token_file

ONE_STEP = "training.max_steps=1"
UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 64 MiB. Yields a server's wrapper, and the folder as seen from here."""
    state = tmp_path / "state"
    state.mkdir()
    script = f"mount -t tmpfs -o size=64m none {shlex.quote(str(state))} && echo ready && exec cat"
    with subprocess.Popen(
        [*UNSHARE, "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no private mount")
        wrapper = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        yield wrapper, Path(f"/proc/{holder.pid}/root{state}")


def fill(path, leaving=0):
    with (
        pytest.raises(OSError, match=os.strerror(errno.ENOSPC)),
        path.open("ab", buffering=0) as file,
    ):
        while True:
            file.write(bytes(1 << 16))
    os.truncate(path, path.stat().st_size - leaving)


def model_of(job):
    return job["result"]["files"]["model.safetensors"]


def test_a_full_disk_pauses_work_and_damages_nothing(start, spec, small_disk, tmp_path):
    wrapper, disk = small_disk

    def restart():
        return start(
            "--min-free-disk=2MiB",
            "--retries=0",
            wrapper=wrapper,
            environment=faults.with_faults(tmp_path),
        )

    service = restart()
    service.run("submit", spec, "--id=calm")
    calm = service.json("wait", "calm")
    service.run("submit", spec, "--id=a", *ENDLESS)
    service.await_training("a")
    job = ("submit", spec, "--id=b", "--set=training.checkpoint_every_steps=10")
    service.run(*job)
    service.run("submit", spec, "--id=c")
    faults.stop_in_save(tmp_path, 30)
    service.run("pause", "a")
    eventually(service.is_frozen)
    fill(disk / "hog")
    service.process.send_signal(signal.SIGCONT)

    wait = eventually(lambda: service.json("get", "b").get("waiting"))
    assert wait["cause"] == "disk"
    assert service.scrape()["rankfold_state_disk_full"] == 1
    assert service.json("submit", spec, "--id=d", status=75)["error"]["reason"] == "DISK_FULL"
    service.run(*job)
    service.run("download", "calm", "--out", tmp_path / "model")
    # Whatever filled the disk takes each byte that comes free, also across a restart.
    for verb, name in (("cancel", "c"), ("delete", "c"), ("cancel", "a"), ("delete", "calm")):
        fill(disk / "hog")
        service.run(verb, name)
    faults.kill_server(service)
    service = restart()
    fill(disk / "hog")
    service.run("delete", "a")
    assert service.json("get", "b")["waiting"]["cause"] == "disk"

    (disk / "hog").unlink()
    assert model_of(service.json("wait", "b")) == model_of(calm)
    assert all_of("resume", service.events("b")) == [{"step": 20}]
    eventually(lambda: (disk / "reserve").stat().st_size == 8 << 20)


def test_a_job_whose_checkpoint_cannot_fit_waits_without_trying_again(start, spec, small_disk):
    wrapper, disk = small_disk
    service = start("--min-free-disk=1MiB", "--retries=0", wrapper=wrapper)
    fill(disk / "hog", leaving=5 << 20)
    large = sets(
        "method=dense", "model.width=224", "training={max_steps: 3, checkpoint_every_steps: 1}"
    )
    service.run("submit", spec, "--id=large", *large)
    eventually(
        lambda: "it needs" in service.json("get", "large").get("waiting", {}).get("message", "")
    )
    service.run("submit", spec, "--id=small")
    service.run("wait", "small")
    assert service.json("get", "large")["attempt"] == 1
    (disk / "hog").unlink()
    assert service.json("wait", "large")["attempt"] == 2


def test_a_job_whose_inputs_do_not_fit_waits_too(start, spec, small_disk):
    wrapper, disk = small_disk
    service = start("--min-free-disk=2MiB", wrapper=wrapper)
    service.run("submit", spec, "--id=base", *sets("method=dense", "model.width=320", ONE_STEP))
    size = model_of(service.json("wait", "base"))["size_bytes"]
    service.run("submit", spec, "--id=first", *ENDLESS)
    tuned = sets("model={pretrained: 'job:base'}", "data.vocabulary_size=", "method=lora")
    service.run("submit", spec, "--id=a", *tuned, *sets("training.max_steps=40"))
    # The worker's copy of the model fits, and leaves less than the least.
    assert size > 3 << 20
    fill(disk / "hog", leaving=size + (1 << 20))
    service.run("cancel", "first")
    eventually(lambda: "it needs" in service.json("get", "a").get("waiting", {}).get("message", ""))
    (disk / "hog").unlink()
    assert service.json("wait", "a")["attempt"] == 2


def test_tokenising_stops_short_of_a_full_disk(start, spec, small_disk, tmp_path):
    wrapper, disk = small_disk
    service = start("--min-free-disk=2MiB", wrapper=wrapper)
    rows = "".join(f'{{"text": "{"a b " * 15}", "label": {i % 2}}}\n' for i in range(120_000))
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(rows.encode()))
    fill(disk / "hog", leaving=6 << 20)
    large = sets(f"data.train={tmp_path}/rows.jsonl.gz")
    assert "needed)" in service.run("submit", spec, *large, status=75).stderr
    assert not any("work is paused" in line["message"] for line in service.log_lines())


def test_deleting_a_long_log_on_a_full_disk_gives_space_back(start, spec, small_disk):
    wrapper, disk = small_disk
    service = start("--min-free-disk=1MiB", wrapper=wrapper)
    service.run("submit", spec, "--id=long", *sets(ONE_STEP))
    service.run("wait", "long")
    service.stop()
    # Between another job's events, so that deleting rewrites more pages than the reserve holds.
    script = """if True:
        import sqlite3, sys
        with sqlite3.connect(sys.argv[1]) as database:
            database.execute("INSERT INTO jobs (id, state, record) VALUES ('other', 4, x'')")
            rows = ((name, i, size) for i in range(100, 4000)
                    for name, size in (("long", 3000), ("other", 10)))
            database.executemany("INSERT INTO events VALUES (?, ?, zeroblob(?))", rows)
        database.close()"""
    subprocess.run(
        [*wrapper, sys.executable, "-c", script, service.state / "rankfold.db"], check=True
    )
    before = (disk / "rankfold.db").stat().st_size
    service = start("--min-free-disk=1MiB", wrapper=wrapper)
    fill(disk / "hog")
    service.run("delete", "long")
    assert (disk / "rankfold.db").stat().st_size < before / 2


def test_a_server_that_has_no_room_for_a_worker_stays_ready(start, small_disk):
    wrapper, disk = small_disk
    service = start("--min-free-disk=1MiB", wrapper=wrapper)
    (worker,) = eventually(service.workers)
    # A worker's folder takes an inode. None is left, not even the present one's.
    subprocess.run([*wrapper, "mount", "-o", "remount,nr_inodes=100", service.state], check=True)
    for index in range(200):
        with suppress(OSError):
            (disk / f"spare-{index}").touch()
    next((disk / "scratch").glob("worker-*")).rename(disk / "taken")
    os.kill(worker, signal.SIGKILL)
    # A broken device shows after three starts, which take under a second.
    time.sleep(2)
    assert not service.workers()
    assert not any("cannot start: cannot" in line["message"] for line in service.log_lines())
    (disk / "taken").rmdir()
    eventually(service.workers)


def test_a_damaged_stored_file_fails_one_submission_and_not_the_next(service, spec):
    def damage(name):
        with (service.state / "files" / name).open("r+b") as file:
            file.seek(100)
            file.write(b"!?")

    job = ("submit", spec, *sets(ONE_STEP))
    service.run("plan", spec)
    rows = sha256_of((spec.parent / "rows.jsonl").read_bytes())
    (tokens,) = service.files() - {rows}
    damage(tokens)
    service.run(*job, "--id=a")
    # It is built again from the rows.
    service.run("wait", "a")
    damage(rows)
    job += (*sets("data.max_length=31"),)
    assert service.json(*job, "--id=b", status=1)["error"]["reason"] == "FILE_DAMAGED"
    service.run(*job, "--id=b")
    service.run("wait", "b")


def test_a_lost_model_file_is_the_servers_fault(service, spec, tmp_path):
    service.run("submit", spec, "--id=a", *sets(ONE_STEP))
    weights = service.json("wait", "a")["result"]["files"]["model.safetensors"]
    (service.state / "files" / weights["sha256"]).unlink()
    for call in (("download", "a"), ("export", "job:a")):
        error = service.json(*call, "--out", tmp_path / "out", status=1)["error"]
        assert error["reason"] == "FILE_DAMAGED"
    assert "a file of a job is missing" in service.log.read_text()


def test_calls_that_overlap_tokenise_once(service, spec, tmp_path):
    (tmp_path / "rows.jsonl").write_text((spec.parent / "rows.jsonl").read_text() * 100)
    calls = [service.spawn("plan", spec, f"--set=data.train={tmp_path}/rows.jsonl") for _ in "abc"]
    for call in calls:
        errors = call.communicate()[1]
        assert call.returncode == 0, errors
    assert sum(line["message"].startswith("tokenised") for line in service.log_lines()) == 1


def test_an_upload_goes_on_while_its_old_call_still_hangs(service, api, connect):
    content = random.Random(0).randbytes(3 << 20)
    whole = {"sha256": sha256_of(content), "size_bytes": len(content)}
    stub, release = connect(service), threading.Event()

    def stall():
        yield api.calls.UploadFileRequest(data=content[: 2 << 20], **whole)
        release.wait()

    old = stub.UploadFile.future(stall())
    try:
        ask = api.calls.GetUploadRequest(sha256=whole["sha256"])
        eventually(lambda: stub.GetUpload(ask).received_bytes == 2 << 20)
        rest = api.calls.UploadFileRequest(data=content[1_500_000:], offset=1_500_000, **whole)
        assert stub.UploadFile(iter([rest])).sha256 == whole["sha256"]
    finally:
        old.cancel()
        release.set()


def test_retention_spares_unfinished_jobs(start, spec):
    service = start("--keep-jobs=2s", "--keep-files=5s")
    service.run("submit", spec, "--id=old", "--set=training.seed=2")
    service.run("submit", spec, "--id=paused", *ENDLESS)
    service.await_training("paused")
    service.run("pause", "paused")
    eventually(lambda: len(service.json("list")["jobs"]) == 1)
    # The rows, their tokens, and a checkpoint.
    eventually(lambda: len(service.files()) == 3)
    service.run("resume", "paused")
    service.await_training("paused", attempt=2)
    service.run("cancel", "paused")
    eventually(lambda: not service.files() and not any((service.state / "cache").iterdir()))


def test_an_upload_goes_on_after_a_restart(start, api, connect):
    content = random.Random(0).randbytes(3 << 20)
    whole = {"sha256": sha256_of(content), "size_bytes": len(content)}

    def send(offset, end=None, content=content):
        chunk = api.calls.UploadFileRequest(data=content[offset:end], offset=offset, **whole)
        return connect(service).UploadFile(iter([chunk]))

    def received():
        return (
            connect(service)
            .GetUpload(api.calls.GetUploadRequest(sha256=whole["sha256"]))
            .received_bytes
        )

    service = start()
    refusal(lambda: send(0, 1000, content=bytes(1000)))
    assert refusal(lambda: send(1000))[1] == "CHECKSUM_MISMATCH"
    assert received() == 0
    refusal(lambda: send(0, 1 << 20))
    faults.kill_server(service)
    service = start()
    assert received() == 1 << 20
    assert refusal(lambda: send((1 << 20) + 1))[1] == "INVALID_OFFSET"
    assert send(1 << 19).sha256 == whole["sha256"]
    assert (service.state / "files" / whole["sha256"]).read_bytes() == content
    assert received() == 0


def test_the_command_moves_files_larger_than_any_connection_lasts(
    service, spec, tmp_path, monkeypatch
):
    # The proxy has a port of its own, so the command does not find the token by itself.
    monkeypatch.setenv("RANKFOLD_TOKEN_FILE", str(token_file(service.address)))
    rows = (spec.parent / "rows.jsonl").read_text()
    (tmp_path / "rows.jsonl").write_text(rows * (1 + (20 << 20) // len(rows)))
    wide = sets(
        "method=dense",
        "model.width=768",
        "training.max_steps=1",
        f"data.train={tmp_path}/rows.jsonl",
        "data.holdout=0.001",
    )
    with unreliable_link(service.port, 6 << 20) as address:
        done = rankfold(
            "run", spec, "--id=a", *wide, "--out", tmp_path / "one", "--server", address
        )
    assert "rows.jsonl, from " in done.stderr
    model = model_of(service.json("get", "a"))
    assert model["size_bytes"] > 20 << 20
    assert sha256_of((tmp_path / "one" / "model.safetensors").read_bytes()) == model["sha256"]

    # A command that gives up leaves its part for the next, which checks it.
    for damaged in (False, True):
        out = tmp_path / f"damaged-{damaged}"
        with unreliable_link(service.port, 6 << 20, connections=1) as address:
            rankfold(
                "download", "a", "--out", out, "--server", address, "--retry-seconds=0.5", status=75
            )
        (part,) = out.glob(".*/model.safetensors")
        inode = part.stat().st_ino
        assert 0 < part.stat().st_size < model["size_bytes"]
        if damaged:
            part.write_bytes(b"wrong")
        service.run("download", "a", "--out", out)
        assert (out / "model.safetensors").stat().st_ino == inode
        assert sha256_of((out / "model.safetensors").read_bytes()) == model["sha256"]
        assert not any(out.glob(".*"))


def test_the_same_rows_always_tokenise_to_the_same_file(spec, tmp_path):
    # A map's order differs between processes.
    stored = []
    for name in "abcde":
        (tmp_path / name).mkdir()
        with Service(tmp_path / name) as service:
            service.run("plan", spec)
            stored.append(service.files())
    assert len(stored[0]) == 2
    assert all(files == stored[0] for files in stored)


def test_an_empty_variable_counts_as_unset(tmp_path):
    done = subprocess.run(
        [PROGRAMS / "rankfold-server", "--help"],
        env={"HOME": str(tmp_path), "XDG_STATE_HOME": ""},
        capture_output=True,
        text=True,
    )
    assert f"{tmp_path}/.local/state/rankfold" in done.stdout
