"""`rankfold sweep`, and the dense model of the same size in `rankfold compare`."""

import json
import re
import signal
import subprocess

import pytest

from tests.support.clicks import write_clicks
from tests.support.harness import command, eventually, rankfold, sets, write_spec

RANKS = "method.comera.max_rank=2,8"


def jobs_of(sweep):
    return [run["job"] for run in sweep["runs"]]


def test_each_combination_is_a_job_and_the_best_models_are_saved(service, spec, tmp_path):
    sweep = ("sweep", spec, *sets(RANKS, "training.seed=1,2", "training.max_steps=60"))
    runs = service.json(*sweep, "--out", tmp_path / "best")["runs"]
    assert [tuple(run["settings"].values()) for run in runs] == [
        (rank, seed) for rank in "28" for seed in "12"
    ]
    places = {}
    for run in runs:
        job, own = run["job"], run["job"]["plan"]["spec"]
        assert str(own["method"]["comera"]["max_rank"]) == run["settings"][RANKS.split("=")[0]]
        assert own["training"]["max_steps"] == 60
        if "result" in job:
            result = job["result"]
            places[job["job_id"]] = (result["model_bytes"], -result["eval"]["accuracy"])
    front = {
        name
        for name, own in places.items()
        if not any(p != own and p[0] <= own[0] and p[1] <= own[1] for p in places.values())
    }
    assert {run["job"]["job_id"] for run in runs if run["on_front"]} == front
    assert {path.parent.name for path in tmp_path.glob("best/*/model.safetensors")} == front
    assert "<svg" in (tmp_path / "best" / "report.html").read_text()

    text = service.run(*sweep, "--out", tmp_path / "best").stdout
    assert re.match(r"# +method.comera.max_rank +training.seed +QUALITY +MODEL", text)
    assert re.search(r"\|.*\d\*", text), "the plot marks the best"
    assert len(service.json("list")["jobs"]) == 4, "nothing ran twice"
    wider = service.json(
        "sweep", spec, *sets(RANKS, "training.seed=1,2,3", "training.max_steps=60")
    )
    assert {run["job"]["job_id"] for run in runs} < {job["job_id"] for job in jobs_of(wider)}


def test_a_poor_job_is_stopped_and_stays_so(service, spec):
    sweep = ("sweep", spec, *sets("optimizer.learning_rate=2e-3,1e-9", "training.max_steps=2000"))
    for _ in range(2):
        good, poor = service.json(*sweep)["runs"]
        assert (good["stopped_early"], good["job"]["state"]) == (False, "succeeded")
        assert (poor["stopped_early"], poor["job"]["state"]) == (True, "cancelled")
    assert len(service.json("list")["jobs"]) == 2


def test_a_smaller_model_is_not_stopped_for_being_worse(service, spec):
    models = "model={width: 64, feed_forward: 128},{width: 4, heads: 1, feed_forward: 1}"
    settings = sets(models, "training.max_steps=600", "optimizer.learning_rate=2e-4")
    large, small = jobs_of(service.json("sweep", spec, *settings))
    assert small["result"]["eval"]["accuracy"] < large["result"]["eval"]["accuracy"] - 0.1


def test_a_failed_job_leaves_the_others_standing(service, spec):
    settings = ("method=dense", "optimizer.weight_decay=100", "optimizer.learning_rate=100,1e-4")
    runs = service.json("sweep", spec, *sets(*settings))
    assert [job["state"] for job in jobs_of(runs)] == ["failed", "succeeded"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_private_sweep_goes_on(spec, tmp_path, monkeypatch, number):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    sweep = ("sweep", spec, "--json", *sets("training.seed=1,2,3", "training.max_steps=400"))
    log = tmp_path / "log"
    with log.open("w") as file, subprocess.Popen(command(*sweep), stderr=file) as first:
        eventually(lambda: "seed=1: succeeded" in log.read_text())
        first.send_signal(number)
    again = rankfold(*sweep)
    assert [job["state"] for job in jobs_of(json.loads(again.stdout))] == ["succeeded"] * 3
    assert "seed=1: step" not in again.stderr
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["training.seed=1"], "several values"),
        (["training.seed=1,,2"], "empty value"),
        (["training.seed=1,2", "training.seed=3"], "given twice"),
        (["training.sead=1,2"], 'did you mean "seed"'),
        (["model.heads=4,5"], "model.heads=5: "),
        (["training.seed=" + ",".join(map(str, range(65)))], "more than 64"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_job(shared, spec, settings, message):
    assert message in shared.run("sweep", spec, *sets(*settings), status=2).stderr
    assert shared.json("list")["jobs"] == []


@pytest.mark.parametrize(
    "task", ["text_classification", "causal_lm", "masked_lm", "click_prediction"]
)
def test_the_control_is_dense_and_nearly_as_large(service, spec, tmp_path, task):
    write_clicks(tmp_path / "clicks.csv", 3000, seed=1)
    rows = tmp_path / "clicks.csv" if task == "click_prediction" else spec.parent / "rows.jsonl"
    job = write_spec(tmp_path, task=task, data={"train": str(rows)}, training={"max_steps": 20})
    small, control = (
        job["result"] for job in jobs_of(service.json("compare", job, "--methods=comera,same_size"))
    )
    assert "dense" in control["spec"]["method"]
    assert 0.7 * small["model_bytes"] < control["model_bytes"] <= small["model_bytes"]
    for section in ("optimizer", "training"):
        assert control["spec"][section] == small["spec"][section]
    for key in ("pooling", "dropout"):
        assert control["spec"]["model"].get(key) == small["spec"]["model"].get(key)


def test_the_control_needs_a_model_to_match(shared, spec):
    refusal = shared.run("compare", spec, "--methods=same_size,comera", status=2)
    assert "write comera,same_size" in refusal.stderr
