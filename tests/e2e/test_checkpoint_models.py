"""A job's checkpoint, wherever a model can stand."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rankfold
from tests.support.calls import sha256_of
from tests.support.harness import ENDLESS, FROM_BASE, all_of, eventually, predictions, sets

KEEP = ("training.keep_checkpoint_every_steps=40", "training.eval_every_steps=40")
METHODS = {
    "comera": [],
    "rounded": ["output.weights=bf16", "precision=collage_plus"],
    "adalomo": ["method=dense", "optimizer.kind=adalomo"],
    "galore": ["method={galore: {rank: 4}}"],
    "low_rank_ipa": ["method={low_rank_ipa: {rank: 4, redraw_every_steps: 30}}"],
    "lora": ["method=lora"],
    "adapter": ["method=lora", *FROM_BASE],
    "distilled": [*FROM_BASE, "distillation={teacher_epochs: 1, augmented_copies: 0}"],
}


@pytest.fixture
def rows(spec):
    return spec.parent / "rows.jsonl"


def from_model(name):
    return sets(f"model={{pretrained: '{name}'}}", "data.vocabulary_size=", "training.max_steps=3")


@pytest.mark.parametrize("name", METHODS)
def test_a_kept_checkpoint_scores_as_the_job_did_then(shared, spec, base, rows, tmp_path, name):
    settings = sets(*KEEP, "data.eval=rows.jsonl", *METHODS[name])
    shared.run("submit", spec, f"--id={name}", *settings)
    job = shared.json("wait", name)
    kept = [checkpoint["step"] for checkpoint in job["kept_checkpoints"]]
    assert kept == [job["plan"]["total_steps"] - left for left in (80, 40)]
    then = {e["step"]: e["loss"] for e in all_of("evaluation", shared.events(name))}
    tolerance = 2e-2 if name == "rounded" else 1e-4
    for step in (kept[0], job["result"]["steps"]):
        loss = shared.json("evaluate", f"job:{name}@{step}", rows)["loss"]
        assert loss == pytest.approx(then[step], abs=1e-5, rel=tolerance)
    shared.run("download", f"job:{name}@{kept[1]}", "--out", tmp_path)
    loss = shared.json("evaluate", tmp_path, rows)["loss"]
    assert loss == pytest.approx(then[kept[1]], abs=1e-5, rel=tolerance)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["steps"] == kept[1] and "eval" not in result
    assert "is a checkpoint" in result["warnings"][0]


@pytest.mark.parametrize("state", ["running", "suspended", "failed", "cancelled"])
def test_every_use_takes_the_checkpoint_of_a_job_in_any_state(start, spec, rows, tmp_path, state):
    service = start("--cpu-slots=2")
    service.run("submit", spec, "--id=a", *ENDLESS, *sets("training.checkpoint_every_steps=20"))
    eventually(lambda: "checkpoint" in service.json("get", "a"))
    if state != "running":
        service.run("cancel" if state == "cancelled" else "pause", "a")
    if state == "failed":
        service.run("resume", "a", *sets("scheduling.deadline_seconds=0.001"))
        service.run("wait", "a", status=1)
    assert service.json("get", "a")["state"] == state

    said = service.run("predict", "job:a", rows)
    assert len(said.stdout.splitlines()) == 1200 and "is a checkpoint" in said.stderr
    assert service.json("evaluate", "job:a", rows)["rows"] == 1200
    service.run("export", "job:a", "--format=onnx", "--out", tmp_path / "onnx")
    service.run("download", "job:a", "--out", tmp_path / "own")
    assert json.loads((tmp_path / "own/result.json").read_text())["state"] == state
    status = {"failed": 1, "cancelled": 3}.get(state, 2)
    refused = service.run("download", "a", "--out", tmp_path / "none", status=status)
    assert "download job:a" in refused.stderr and not (tmp_path / "none").exists()

    tuned = service.json("run", spec, *from_model("job:a"), "--out", tmp_path / "tuned")
    assert tuned["result"]["lineage"]["parent"]["name"].startswith("job:a@")
    teacher = sets("distillation={teacher: 'job:a', teacher_epochs: 0}", "training.max_steps=3")
    taught = service.json("run", spec, *teacher, "--out", tmp_path / "taught")
    assert taught["result"]["lineage"]["teacher"]["name"].startswith("job:a@")
    with pytest.warns(UserWarning, match="is a checkpoint"):
        folder = rankfold.Client(service.address).download("job:a", tmp_path / "python")
    assert rankfold.torch.load(folder).predict(["import os"])


def test_a_name_without_a_model_says_what_there_is(shared, spec, rows):
    shared.run("submit", spec, "--id=named", *sets(*KEEP))
    shared.run("wait", "named")
    for name, says in (("job:named@50", "80, 40"), ("job:named@last", "job:ID@2000")):
        assert says in shared.run("predict", name, rows, status=2).stderr
    shared.run("submit", spec, "--id=busy", *ENDLESS)
    shared.run("submit", spec, "--id=waiting")
    said = shared.run("plan", spec, *from_model("job:waiting"), status=2).stderr
    assert "model.pretrained" in said and "no checkpoint" in said
    shared.run("cancel", "busy")


def test_checkpoints_that_keep_changing_are_read_whole(service, spec, tmp_path):
    service.run("submit", spec, "--id=a", *ENDLESS, *sets("training.checkpoint_every_steps=1"))
    eventually(lambda: "checkpoint" in service.json("get", "a"))

    def download(index):
        folder = tmp_path / str(index)
        result = service.json("download", "job:a", "--out", folder)["result"]
        for name, file in result["files"].items():
            assert sha256_of((folder / name).read_bytes()) == file["sha256"]
        return result["steps"]

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(download, range(12)))) > 3


def test_a_checkpoint_that_is_being_read_outlasts_its_job(service, spec, rows, tmp_path):
    service.run("submit", spec, "--id=a", *ENDLESS)
    service.await_training("a")
    stored = service.state / "files" / service.json("cancel", "a")["checkpoint"]["file"]["sha256"]
    expected = predictions(service, "job:a", rows)
    [scorer] = (
        pid for pid in service.workers() if b"--score" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )
    os.kill(scorer, signal.SIGSTOP)
    used = stored.stat().st_mtime_ns
    call = service.spawn("download", "job:a", "--out", tmp_path / "model")
    eventually(lambda: stored.stat().st_mtime_ns > used)
    upload = service.json("delete", "a")["inputs"]["rows.jsonl"]
    eventually(lambda: upload not in service.files())
    assert stored.exists()
    os.kill(scorer, signal.SIGCONT)
    assert call.wait() == 0, call.stderr.read()
    assert predictions(service, tmp_path / "model", rows) == expected
    eventually(lambda: not service.files())


def test_a_damaged_checkpoint_is_refused(service, spec, rows):
    service.run("submit", spec, "--id=a", *sets(*KEEP))
    stored = service.json("wait", "a")["kept_checkpoints"][0]["file"]["sha256"]
    with (service.state / "files" / stored).open("r+b") as file:
        file.seek(-9, os.SEEK_END)
        file.write(b"damaged")
    error = service.json("evaluate", "job:a@40", rows, status=1)["error"]
    assert error["reason"] == "CHECKPOINT_DAMAGED"
    service.run("evaluate", "job:a@80", rows)
