"""`rankfold.train` and `rankfold.shrink`."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import rankfold
from tests.support.harness import Service, eventually, sets
from tests.support.small_teacher import make_teacher, read_lines

QUICK = {"method": "dense", "training.max_steps": 3}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary directory, whose name is too long for a socket's path."""
    folder = tmp_path / ("t" * 120)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def processes_in(folder):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if bytes(folder) in file.read_bytes():
                found.append(int(file.parent.name))
        except OSError:
            continue
    return found


def test_a_private_server_trains_and_leaves_nothing(spec, scratch, tmp_path, monkeypatch):
    monkeypatch.setenv("RANKFOLD_TLS", "1")
    with pytest.warns(UserWarning, match="does not beat the baseline"):
        job = rankfold.train(spec, out=tmp_path / "out", overrides=QUICK)
    assert job.result.steps == 3
    assert (tmp_path / "out" / "model.safetensors").stat().st_size == job.result.model_bytes
    with pytest.raises(rankfold.InputError, match=r"training\.epochs"):
        rankfold.train(spec, out=tmp_path / "other", overrides={"training.epochs": -1})
    assert not list(scratch.iterdir()) and not processes_in(scratch)


def test_shrink_sends_the_commands_job_to_a_named_server(shared, tmp_path, monkeypatch):
    make_teacher(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANKFOLD_SERVER", shared.address)
    settings = {"training.max_steps": 3, "distillation.teacher_epochs": 0}
    options = {"size": "80kB", "overrides": settings}
    rankfold.shrink("teacher", "train.jsonl", eval="eval.jsonl", out="a", job_id="a", **options)
    # Only the same spec and data attach to a job.
    command = ("shrink", "teacher", "train.jsonl", "--eval=eval.jsonl", "--size=80kB", "--id=a")
    shared.run(*command, "--out=b", *sets(*(f"{k}={v}" for k, v in settings.items())))

    rows = read_lines(tmp_path / "train.jsonl")
    job = rankfold.shrink("teacher", rows, eval="eval.jsonl", out="c", **options)
    assert job.result.model_bytes <= 80_000
    with pytest.raises(rankfold.InputError, match="replace the model itself"):
        rankfold.shrink("teacher", "train.jsonl", out="./teacher", overwrite=True, **options)


def test_a_model_that_cannot_be_saved_is_kept(spec, scratch, tmp_path, monkeypatch):
    wait = rankfold.Client.wait

    def wait_and_take_the_folder(client, job_id):
        (tmp_path / "out").write_text("another program's file")
        return wait(client, job_id)

    monkeypatch.setattr(rankfold.Client, "wait", wait_and_take_the_folder)
    with pytest.warns(match="is safe"), pytest.raises(rankfold.InputError) as raised:
        rankfold.train(spec, out=tmp_path / "out", overrides=QUICK, job_id="a")
    state = Path(re.search("--state-dir (.*)`", raised.value.message)[1])
    with Service(state.parent) as service:
        service.run("download", "a", "--out", tmp_path / "saved")
    assert (tmp_path / "saved" / "model.safetensors").exists()


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_the_server_ends_with_its_caller(spec, scratch, tmp_path, end):
    code = (
        "import rankfold, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "rankfold.train(sys.argv[1], out=sys.argv[2], overrides={'training.max_steps': 10**8})"
    )
    with subprocess.Popen([sys.executable, "-c", code, spec, tmp_path / "out"]) as caller:
        eventually(
            lambda: any("has the job" in f.read_text() for f in scratch.glob("*/server.log"))
        )
        assert processes_in(scratch)
        caller.send_signal(end)
    eventually(lambda: not processes_in(scratch))
    assert end == signal.SIGKILL or not list(scratch.iterdir())


def test_a_missing_program_is_named(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(rankfold.InputError, match="rankfold-server is not on PATH"):
        rankfold.train(spec, out=tmp_path / "out")
