"""A signal costs a run without a server none of its work."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.harness import command, eventually, is_running, process_status, rankfold, sets

SETTINGS = {"training.max_steps": 600, "training.checkpoint_every_steps": 50}


def arguments(spec, out):
    return ["run", spec, "--out", out, *sets(*(f"{k}={v}" for k, v in SETTINGS.items()))]


def script(spec, out):
    call = f"rankfold.train({str(spec)!r}, out={str(out)!r}, overrides={SETTINGS})"
    return [sys.executable, "-c", f"import rankfold; print({call}.attempt)"]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture(scope="module")
def weights(shared, spec, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "model"
    shared.run(*arguments(spec, out))
    return (out / "model.safetensors").read_bytes()


def stop_while_training(program, scratch, number):
    with subprocess.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:

        def has_checkpoint():
            try:
                files = list(scratch.glob("rankfold-*/state/files/*"))
                return any(file.read_bytes().startswith(b"RFOLDCKP") for file in files)
            except FileNotFoundError:
                return False

        eventually(has_checkpoint)
        (server,) = (
            pid
            for pid in map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208
            if process_status(pid)[1] == str(run.pid)
        )
        run.send_signal(number)
    eventually(lambda: not is_running(server))
    return run.returncode


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_the_same_command_goes_on_after_a_signal(spec, weights, scratch, tmp_path, number):
    run = arguments(spec, tmp_path / "model")
    assert stop_while_training(command(*run), scratch, number) in (128 + number, -number)
    assert json.loads(rankfold(*run, "--json").stdout)["attempt"] == 2
    assert (tmp_path / "model" / "model.safetensors").read_bytes() == weights
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("python", [False, True])
def test_a_rerun_on_broken_data_costs_no_checkpoint(spec, scratch, tmp_path, python):
    own = shutil.copy(spec, tmp_path)
    good = (spec.parent / "rows.jsonl").read_text()
    rows, out = tmp_path / "rows.jsonl", tmp_path / "model"
    program = script(own, out) if python else command(*arguments(own, out), "--json")
    rows.write_text(good)
    stop_while_training(program, scratch, signal.SIGHUP)
    rows.write_text(good + "{broken")
    assert "not a JSON object" in subprocess.run(program, capture_output=True, text=True).stderr
    rows.write_text(good)
    printed = json.loads(subprocess.check_output(program, timeout=300))
    assert (printed if python else printed["attempt"]) == 2


def test_the_same_python_call_goes_on_after_a_signal(spec, weights, scratch, tmp_path):
    program = script(spec, tmp_path / "model")
    stop_while_training(program, scratch, signal.SIGHUP)
    assert subprocess.check_output(program, timeout=300) == b"2\n"
    assert (tmp_path / "model" / "model.safetensors").read_bytes() == weights
    assert not list(scratch.glob("rankfold-*/state"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_a_signal_after_success_keeps_the_model(spec, weights, scratch, tmp_path, number):
    run = arguments(spec, tmp_path / "model")
    with subprocess.Popen(command(*run), stderr=subprocess.PIPE, text=True) as first:
        assert any("succeeded" in line for line in first.stderr)
        first.send_signal(number)
        first.stderr.read()
    if not (tmp_path / "model" / "result.json").exists():
        assert json.loads(rankfold(*run, "--json").stdout)["attempt"] == 1
    assert (tmp_path / "model" / "model.safetensors").read_bytes() == weights
