"""predict, evaluate and export, which run beside the queue of jobs."""

import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
import pandas as pd
import pytest

import rankfold
from tests.support.calls import refusal
from tests.support.harness import ENDLESS, command, eventually, is_running, predictions
from tests.support.harness import rankfold as run
from tests.support.small_teacher import read_lines, write_lines
from tests.support.users import as_, write_tokens

MANY = 30_000


@pytest.fixture(scope="module")
def desk(spec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    run("run", spec, "--out", folder / "model")
    rows = read_lines(spec.parent / "rows.jsonl")
    write_lines(folder / "few.jsonl", rows[::100])
    write_lines(folder / "many.jsonl", [rows[i % len(rows)] for i in range(MANY)])
    return folder


def scorers(service):
    def scores(pid):
        try:
            return b"--score" in Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False

    return [pid for pid in service.workers() if scores(pid)]


def leftovers(service):
    scratch = [p.name for p in (service.state / "scratch").iterdir() if "worker" not in p.name]
    return [
        *scratch,
        *(p for name in ("uploads", "cache") for p in (service.state / name).iterdir()),
    ]


def test_they_run_while_every_slot_trains_and_leave_nothing(service, spec, desk, tmp_path):
    service.run("submit", spec, "--id=busy", *ENDLESS)
    service.run("submit", spec, "--id=next", *ENDLESS)
    service.await_training("busy")
    before = service.files(), leftovers(service)
    lines = predictions(service, desk / "model", desk / "few.jsonl")
    labels = [row["label"] for row in read_lines(desk / "few.jsonl")]
    right = [line["label"] == label for line, label in zip(lines, labels, strict=True)]
    figures = service.json("evaluate", desk / "model", desk / "few.jsonl")
    assert figures["accuracy"] == pytest.approx(sum(right) / len(right))
    for kind in ("hf", "onnx"):
        job = service.json("export", desk / "model", "--format", kind, "--out", tmp_path / kind)
        assert job["result"] == json.loads((tmp_path / kind / "result.json").read_text())
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"text": \n')
    assert (
        "line 2" in service.run("predict", desk / "model", tmp_path / "bad.jsonl", status=2).stderr
    )
    assert (service.files(), leftovers(service)) == before
    jobs = {job["job_id"]: (job["state"], job["attempt"]) for job in service.json("list")["jobs"]}
    assert jobs == {"busy": ("running", 1), "next": ("pending", 0)}
    assert len(scorers(service)) == 1


def test_a_queued_one_gives_the_same_and_is_deleted(service, desk, tmp_path):
    words = ("predict", desk / "model", desk / "few.jsonl", "--set=resources.threads=1")
    queued = service.run(*words, "--queue")
    assert queued.stdout == service.run(*words).stdout and "Job " in queued.stderr
    words = ("export", desk / "model", "--format=onnx", "--out")
    queued = service.json(*words, tmp_path / "a", "--queue")
    assert queued["result"]["files"] == service.json(*words, tmp_path / "b")["result"]["files"]
    assert not service.json("list")["jobs"]


TEXTS = ["import os, sys", "Well, it rained; then it stopped.", "int main() {"]
QUOTED = "".join(f'{i},"{text}"\n' for i, text in enumerate(TEXTS))
PIPED = {
    "lines": "\n".join(TEXTS),
    "lines with blanks": "\r\n\r\n".join(TEXTS) + "\r\n",
    "csv": f"id,text\n{QUOTED}",
    "one column": "Text\n" + "".join(f'"{text}"\n' for text in TEXTS),
    "another usual name": f"id,sentence\n{QUOTED}",
    "titled": f"Export of May\n\nid,text\n{QUOTED}",
    "tsv": "text\tid\n" + "".join(f"{text}\t1\n" for text in TEXTS),
    "bars": "id|text\n" + "".join(f"1|{text}\n" for text in TEXTS),
    "spaced json": "[ " + ", ".join(json.dumps({"text": text}) for text in TEXTS) + " ]",
    "json lines": "".join(json.dumps({"text": text}) + "\n" for text in TEXTS),
    "json": json.dumps([{"text": text} for text in TEXTS], indent=1),
}


@pytest.mark.parametrize("form", [*PIPED, "gzip"])
def test_standard_input_is_read_in_any_form(shared, desk, tmp_path, form):
    write_lines(tmp_path / "rows.jsonl", [{"text": text} for text in TEXTS])
    wanted = predictions(shared, desk / "model", tmp_path / "rows.jsonl")
    printed = subprocess.check_output(
        command("predict", desk / "model", "-", "--top=1", "--server", shared.address),
        input=PIPED[form].encode() if form in PIPED else gzip.compress(PIPED["csv"].encode()),
    )
    assert [json.loads(line)["probabilities"] for line in printed.splitlines()] == [
        {line["label"]: line["probabilities"][line["label"]]} for line in wanted
    ]


def test_a_pipe_that_is_empty_or_an_unknown_table_is_refused(shared, desk):
    words = ("predict", desk / "model", "-")
    assert "<stdin>" in shared.run(*words, input="", status=2).stderr
    assert "data.text_columns" in shared.run(*words, input="a,b\nx y,z\n", status=2).stderr
    assert len(shared.run(*words, input="one text").stdout.splitlines()) == 1
    rows = (desk / "few.jsonl").read_text()
    assert shared.json("evaluate", desk / "model", "-", input=rows)["rows"] == rows.count("\n")


@pytest.mark.parametrize(
    "prose",
    [
        "Where is it?\nI got no email, text, or call\nWell, I want a refund, please",
        "I have a question, sentence, or two\n[urgent] help\ntext",
        "I was charged 1,000 twice\nWhere is my 2,500?\nand 3,5 more",
    ],
)
def test_piped_prose_is_not_taken_for_a_table(shared, desk, prose):
    printed = shared.run("predict", desk / "model", "-", input=prose).stdout
    assert [json.loads(line)["line"] for line in printed.splitlines()] == [1, 2, 3]


def kill(service):
    def is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", service.port)):
            return True

    service.process.kill()
    service.process.wait()
    eventually(is_free)


def start_long(service, desk):
    """Its worker has begun, and cannot end until the lines are read."""
    client = service.spawn("predict", desk / "model", desk / "many.jsonl", "--retry-seconds=60")
    return client, client.stdout.readline()


@pytest.mark.parametrize("fault", ["killed", "frozen", "restart"])
def test_a_lost_worker_or_server_repeats_and_loses_no_line(start, spec, desk, fault):
    service = start("--hang-timeout=8s")
    wanted = service.run("predict", desk / "model", desk / "many.jsonl").stdout
    service.run("submit", spec, "--id=busy", *ENDLESS)
    trainer = service.await_training("busy")
    client, first = start_long(service, desk)
    (worker,) = scorers(service)
    if fault == "restart":
        kill(service)
        service = start(port=service.port)
    else:
        os.kill(worker, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    assert first + client.stdout.read() == wanted and client.wait() == 0
    assert wanted.count("\n") == MANY
    eventually(lambda: not is_running(worker))
    if fault != "restart":
        assert any("the scoring worker" in line["message"] for line in service.log_lines())
        assert is_running(trainer) and service.json("get", "busy")["attempt"] == 1


def test_rows_that_change_during_an_outage_are_not_spliced(start, desk, tmp_path):
    service = start()
    shutil.copy(desk / "many.jsonl", tmp_path)
    (tmp_path / "model").symlink_to(desk / "model")
    client, _ = start_long(service, tmp_path)
    kill(service)
    shutil.copy(desk / "few.jsonl", tmp_path / "many.jsonl")
    start(port=service.port)
    assert "has changed during an outage" in client.communicate()[1] and client.returncode == 2


def test_a_worker_that_always_dies_is_an_error(service, desk):
    client = service.spawn("evaluate", desk / "model", desk / "many.jsonl")

    def kill_all():
        for worker in scorers(service):
            os.kill(worker, signal.SIGKILL)
        return client.poll() is not None

    eventually(kill_all)
    assert client.returncode == 1 and "the scoring worker ended on signal 9" in client.stderr.read()
    assert predictions(service, desk / "model", desk / "few.jsonl")


def test_a_reader_that_leaves_ends_the_work(service, desk):
    client, _ = start_long(service, desk)
    (worker,) = scorers(service)
    # A call that waits for its reader holds up no other.
    assert predictions(service, desk / "model", desk / "few.jsonl")
    client.stdout.close()
    assert client.wait() == 0
    eventually(lambda: not is_running(worker) and not leftovers(service))


def test_calls_share_the_memory_for_scoring(start, spec, desk):
    service = start("--scoring-memory=150MiB", "--memory=2MiB", "--max-upload=1MiB")
    words = ("predict", desk / "model", desk / "few.jsonl")
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: service.run(*words).stdout, range(6)))) == 1
    assert (
        "a file may have 1.0 MiB" in service.run(*words[:2], desk / "many.jsonl", status=2).stderr
    )
    limited = service.run(*words, "--set=resources.max_memory=2KiB", status=2)
    assert "resources.max_memory" in limited.stderr
    service.stop()
    service = start("--scoring-memory=1MiB")
    message = service.run(*words, status=2).stderr
    assert "--queue" in message and "--scoring-memory" in message
    assert service.run(*words, "--queue").stdout


def test_only_a_jobs_owner_or_an_admin_may_use_it(start, spec, desk, tmp_path):
    service = start(f"--tokens={write_tokens(tmp_path / 'tokens')}")
    service.run("run", spec, "--id=a", "--out", tmp_path / "a", **as_("one"))
    for name, status in (("one", 0), ("ops", 0), ("two", 77), ("dashboard", 77), ("nobody", 77)):
        service.run("predict", "job:a", desk / "few.jsonl", status=status, **as_(name))
    service.run("predict", desk / "model", desk / "few.jsonl", status=77, **as_("dashboard"))


def test_malformed_streams_are_refused(service, api, connect):
    stub, request = connect(service), api.calls.ApplyModelRequest
    first = request(spec={"operation": "OPERATION_PREDICT", "data": {"eval": "a"}})
    gpu = request(spec={"operation": "OPERATION_PREDICT", "resources": {"device": "DEVICE_CUDA"}})
    streams = [
        ("operation", []),
        ("operation", [request(spec={"operation": "OPERATION_TRAIN"})]),
        ("resources.device", [gpu]),
        ("size_bytes", [first, request(data=b"x")]),
        ("size_bytes", [first, request(file="a", size_bytes=2, data=b"x")]),
        ("size_bytes", [first, request(file="a", size_bytes=1, data=b"xy")]),
        ("size_bytes", [first, request(file="a", size_bytes=1), request(file="b")]),
        ("file", [first, request(file="a"), request(file="a")]),
        ("file", [first, request(file="a", size_bytes=-1)]),
        ("inputs", [first, *(request(file=f"{i:01000}") for i in range(300))]),
    ]
    for field, messages in streams:
        code, _, fields = refusal(lambda own=messages: list(stub.ApplyModel(iter(own))))
        assert (code, fields) == (grpc.StatusCode.INVALID_ARGUMENT, [field])
    assert not leftovers(service)


def test_python_predicts_evaluates_and_exports(service, desk, tmp_path):
    model, rows = desk / "model", read_lines(desk / "few.jsonl")
    wanted = predictions(service, model, desk / "few.jsonl")
    with rankfold.Client(service.address) as client:
        texts = [row["text"] for row in rows]
        for given in (desk / "few.jsonl", rows, texts, tuple(texts), pd.Series(texts)):
            assert client.predict(model, given) == wanted
        assert len(client.predict(model, ["/usr/bin"], top=1)[0]["probabilities"]) == 1
        assert client.predict(model, []) == []
        assert len(client.predict(model, desk / "many.jsonl")) == MANY
        assert client.evaluate(model, rows).rows == len(rows)
        folder = client.export(model, tmp_path / "python", format="onnx")
        job = service.json("export", model, "--format=onnx", "--out", tmp_path / "command")
        assert json.loads((folder / "result.json").read_text()) == job["result"]
        with pytest.raises(rankfold.InputError, match="overwrite"):
            client.export(model, folder)
        with pytest.raises(rankfold.InputError, match="an export to ONNX"):
            client.predict(folder, rows)
        client.export(model, folder, overwrite=True)
        assert [path.name for path in folder.glob("model.*")] == ["model.safetensors"]
        with pytest.raises(rankfold.InputError, match="the model itself"):
            client.export(model, model, overwrite=True)
        with pytest.raises(rankfold.InputError, match=r"output\.top"):
            client.predict(model, rows, top=0)
    assert not service.files() and not leftovers(service)
