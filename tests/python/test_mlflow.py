"""Logging to a real MLflow server on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tomllib

import mlflow
import pandas as pd
import pytest

import rankfold
from tests.support import faults, task_rows
from tests.support.clicks import write_clicks
from tests.support.harness import eventually, write_spec
from tests.support.predictions import assert_same_predictions
from tests.support.users import TOKENS, write_tokens
from tools.server import ROOT


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        server = subprocess.Popen(
            [*command, "--backend-store-uri=sqlite:///runs.db"], cwd=folder, start_new_session=True
        )
        try:
            eventually(listening)
            yield mlflow.MlflowClient()
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def test_a_job_is_logged_once_and_without_the_work_that_it_lost(tracker, start, spec, tmp_path):
    service = start(environment=faults.with_faults(tmp_path))
    client = rankfold.Client(service.address)
    faults.stop_in_save(tmp_path, 60)
    often = {"training.checkpoint_every_steps": 30, "training.eval_every_steps": 20}
    client.submit(spec, job_id="a", overrides=often)
    faults.await_stop(service)
    faults.kill_worker(service, "a")

    run_id = rankfold.mlflow.log_job(client, "a", experiment="tests")
    assert rankfold.mlflow.log_job(client, "a", experiment="tests") == run_id
    run, result = tracker.get_run(run_id), client.get("a").result
    assert run.info.status == "FINISHED"
    assert (run.data.params["method"], run.data.params["training.batch_size"]) == ("comera", "32")
    assert run.data.metrics["result.model_bytes"] == result.model_bytes
    assert [e.evaluation.step for e in client.events("a") if e.evaluation].count(40) == 2
    history = tracker.get_metric_history(run_id, "eval.loss")
    assert sorted(metric.step for metric in history) == [20, 40, 60, 80, 100, 120]
    assert run.data.metrics["eval.accuracy"] == result.eval.accuracy

    own = rankfold.torch.load(client.download("a", tmp_path / "model"))
    logged = mlflow.pyfunc.load_model(run.data.tags["rankfold.model_uri"])
    assert logged.predict(["import os"]) == own.predict(["import os"])


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_logged_model_may_be_rounded(tracker, client, spec, weights):
    client.submit(spec, job_id=weights, overrides={"output.weights": weights})
    run = tracker.get_run(rankfold.mlflow.log_job(client, weights, experiment="rounded"))
    logged = mlflow.pyfunc.load_model(run.data.tags["rankfold.model_uri"])
    assert_same_predictions(
        logged.predict(["import os"]), client.predict(f"job:{weights}", ["import os"])
    )


def test_a_cancelled_job_ends_its_run(tracker, client, spec):
    client.submit(spec, job_id="b", overrides={"training.max_steps": 10**8})
    client.cancel("b")
    with pytest.raises(rankfold.JobCancelledError):
        rankfold.mlflow.log_job(client, "b", experiment="cancelled")
    assert mlflow.last_active_run().info.status == "KILLED"


def test_a_logged_model_needs_only_packages_that_an_index_has():
    project = tomllib.loads((ROOT / "client/python/pyproject.toml").read_text())["project"]
    needed = project["dependencies"] + project["optional-dependencies"]["torch"]
    assert list(rankfold.mlflow._REQUIREMENTS) == needed


def test_a_viewer_is_refused_before_a_run_is_made(tracker, start, spec, tmp_path):
    service = start(f"--tokens={write_tokens(tmp_path / 'tokens')}")
    rankfold.Client(service.address, token=TOKENS["one"]).submit(spec, job_id="a")
    for name in ("dashboard", "two"):
        with pytest.raises(rankfold.NotPermittedError):
            client = rankfold.Client(service.address, token=TOKENS[name])
            rankfold.mlflow.log_job(client, "a", experiment="refused")
    assert tracker.get_experiment_by_name("refused") is None


def test_a_run_has_the_lineage_and_its_model_a_signature(tracker, client, spec, base):
    adapter = {"model": {"pretrained": "base"}, "data.vocabulary_size": None, "method": "lora"}
    lineage = client.submit(spec, job_id="tuned", overrides=adapter).plan.lineage
    run = tracker.get_run(rankfold.mlflow.log_job(client, "tuned", experiment="lineage"))
    tags, data = run.data.tags, lineage.data["rows.jsonl"]
    assert tags["rankfold.data.train.sha256"] == data
    assert tags["rankfold.parent.sha256"] == lineage.parent.weights["model.safetensors"]
    assert tags["rankfold.version"] == rankfold.__version__
    [used] = run.inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("rows.jsonl", data[:32])

    logged = mlflow.pyfunc.load_model(tags["rankfold.model_uri"])
    signature = logged.metadata.signature
    assert signature.inputs.input_names() == [0, "text"]
    assert signature.outputs.input_names() == ["label", "probabilities"]
    expected = client.predict("job:tuned", ["import os"])
    for rows in (
        ["import os"],
        [{"text": "import os"}],
        pd.DataFrame({"a": [1], "text": "import os"}),
    ):
        assert_same_predictions(logged.predict(rows), expected)


@pytest.mark.parametrize("task", [*task_rows.ROWS, "click_prediction"])
def test_the_signature_lets_every_tasks_rows_through(tracker, client, tmp_path, task):
    if task == "click_prediction":
        rows = write_clicks(tmp_path / "clicks.csv", 300, seed=1)[:20]
        job = write_spec(tmp_path, task=task, data={"train": "clicks.csv"})
    else:
        job, rows = task_rows.write_job(tmp_path, task, steps=2), task_rows.ROWS[task](3, 1)
    client.submit(job, job_id=task)
    run = tracker.get_run(rankfold.mlflow.log_job(client, task, experiment="tasks"))
    logged = mlflow.pyfunc.load_model(run.data.tags["rankfold.model_uri"])
    answers = logged.predict(rows)
    assert answers == logged.get_raw_model().predict(rows)
    assert answers[0].keys() - {"truncated"} <= set(logged.metadata.signature.outputs.input_names())
