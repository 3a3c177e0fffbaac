"""Tagging, several labels and instructions, with each method and each way of running a job."""

import pytest

from tests.support import faults
from tests.support.gpu import simulated
from tests.support.harness import all_of, predictions, sets
from tests.support.task_rows import ROWS, write_job

pytestmark = pytest.mark.parametrize("task", ROWS)
FROM_BASE = "model={pretrained: base}"
TENSOR_TRAINS = "method={comera: {max_rank: 6, target_ratio: 1}}"


@pytest.fixture
def job(tmp_path, task):
    return write_job(tmp_path, task, steps=24)


def pooled(task):
    """A first token takes hundreds of steps to gather several labels."""
    return ["model.pooling=mean"] if task == "multi_label_classification" else []


def test_every_method_learns(shared, job, task):
    start = sets("training.max_steps=8", *pooled(task))
    shared.run("run", job, *start, "--out", job.parent / "base")
    out = ("--out", job.parent / "out", "--overwrite")
    for method in ("comera", "lora", "lte", "galore", "low_rank_ipa", "low_rank_lr"):
        rate = f"optimizer.learning_rate={1e-4 if method == 'low_rank_lr' else 0.005}"
        settings = sets(FROM_BASE, f"method={method}", rate, "training.max_steps=80")
        result = shared.json("run", job, *settings, *out)["result"]
        assert result["eval"]["loss"] < result["initial_eval"]["loss"], method
        again = shared.json("evaluate", job.parent / "out", job.parent / "eval.jsonl")
        assert again["loss"] == pytest.approx(result["eval"]["loss"], abs=1e-4), method


def test_shrinking_keeps_what_the_teacher_knew(shared, job, task):
    folder = job.parent
    wide = sets("model.width=64", "model.feed_forward=256", *pooled(task))
    wide += sets("training.max_steps=400", "optimizer.learning_rate=0.002")
    teacher = shared.json("run", job, *wide, "--out", folder / "base")["result"]
    size = teacher["model_bytes"] // 7
    files = (folder / "base", folder / "train.jsonl", "--eval", folder / "eval.jsonl")
    options = (f"--size={size}", f"--task={task}", "--set=resources.threads=1")
    result = shared.json("shrink", *files, *options, "--out", folder / "out")["result"]
    assert result["model_bytes"] <= size
    key = next(key for key in ("entity_f1", "micro_f1", "accuracy") if key in result["eval"])
    assert min(result["eval"][key], result["teacher_eval"][key]) > 0.95
    assert len(predictions(shared, folder / "out", folder / "eval.jsonl")) == 60
    shared.run("export", folder / "out", "--out", folder / "exported")
    again = shared.json("evaluate", folder / "exported", folder / "eval.jsonl")
    assert again[key] == pytest.approx(result["eval"][key], abs=0.01)


def test_replicas_and_a_gpu_learn_as_one_cpu_does(start, job, tmp_path):
    service = start(**simulated(tmp_path))

    def loss(name, *settings):
        service.run("submit", job, "--id", name, *sets(TENSOR_TRAINS, *settings))
        return service.json("wait", name)["result"]["eval"]["loss"]

    one = loss("one", "resources.device=cpu")
    assert loss("two", "resources.device=cpu", "resources.replicas=2") == pytest.approx(
        one, abs=1e-3
    )
    assert loss("gpu", "resources.device=cuda") == pytest.approx(one, abs=0.02)
    events = service.events("gpu")
    (check,) = all_of("gpu_check", events)
    assert check["cuda_graphs"] and not check["kernel_mismatches"], check
    assert all_of("progress", events)[-1]["graph_replays"] == 24


def test_a_kill_leaves_the_same_bytes(start, job, tmp_path):
    service = start(environment=faults.with_faults(tmp_path))
    settings = sets(
        *("model.dropout=0.1", "training.checkpoint_every_steps=5", "training.eval_every_steps=4"),
        *("training.keep=best", "optimizer.schedule=cosine"),
    )
    service.run("submit", job, "--id=calm", *settings)
    calm = service.json("wait", "calm")
    faults.stop_in_save(tmp_path, 15)
    service.run("submit", job, "--id=a", *settings)
    faults.await_stop(service)
    faults.kill_worker(service, "a")
    killed = service.json("wait", "a")
    assert killed["attempt"] == 2
    assert killed["result"]["files"] == calm["result"]["files"]
