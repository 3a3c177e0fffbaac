"""Schedules, the best model, weighted losses, and the figures for each class."""

import math
import random

import pytest
import torch.nn.functional as F
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from torch import tensor

import rankfold
from tests.support import faults
from tests.support.harness import all_of, predictions, sets, write_spec
from tests.support.small_teacher import write_lines

LABELS = ["a", "b", "c"]
OVERFITTING = ("training.max_steps=400", "training.eval_every_steps=10")


def noisy_rows(count, seed):
    """Two rows in five have a random label, which a model can learn only by heart."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        label, other = draw.choices(LABELS, [6, 3, 1], k=2)
        words = " ".join(f"w{draw.randrange(200)}" for _ in range(5))
        rows.append(
            {"text": f"{label * 3} {words}", "label": label if draw.random() < 0.6 else other}
        )
    return rows


@pytest.fixture
def job(tmp_path):
    write_lines(tmp_path / "train.jsonl", noisy_rows(500, 1))
    write_lines(tmp_path / "eval.jsonl", noisy_rows(200, 2))
    return write_spec(
        tmp_path,
        task="text_classification",
        model={"blocks": 1, "width": 32, "feed_forward": 64, "dropout": 0},
        data={"train": "train.jsonl", "eval": "eval.jsonl"},
        method="dense",
        optimizer={"learning_rate": 0.005},
        training={"max_steps": 60, "batch_size": 32},
    )


def train(service, job, *settings):
    return service.json("run", job, *sets(*settings), "--out", job.parent / "out", "--overwrite")


@pytest.mark.parametrize(
    ("schedule", "share"),
    [
        ("linear", lambda done: 1 - done),
        ("cosine", lambda done: (1 + math.cos(math.pi * done)) / 2),
        ("constant", lambda done: 1),
    ],
)
def test_the_rate_follows_its_schedule(shared, job, schedule, share):
    settings = ("optimizer.warmup_steps=10", "training.eval_every_steps=5")
    done = train(shared, job, f"optimizer.schedule={schedule}", *settings)
    reports = all_of("progress", shared.events(done["job_id"]))
    assert len(reports) > 12
    for report in reports:
        step = report["step"]
        expected = step / 10 if step <= 10 else share((step - 11) / 50)
        assert report["learning_rate"] == pytest.approx(0.005 * expected, abs=1e-7), step


@pytest.mark.parametrize(
    "setting",
    ["method=dense", "method=lora", "method=lte", "precision=collage_plus", "resources.replicas=2"],
)
def test_patience_stops_a_run_and_keeps_the_best_model(shared, job, setting):
    done = train(shared, job, *OVERFITTING, "training.patience=3", setting)
    result, evaluations = done["result"], all_of("evaluation", shared.events(done["job_id"]))
    assert result["steps"] == result["best_step"] + 30 < 400
    (kept,) = [one for one in evaluations if one["step"] == result["best_step"]]
    stored = shared.json("evaluate", job.parent / "out", job.parent / "eval.jsonl")
    assert stored["loss"] == pytest.approx(result["eval"]["loss"], abs=1e-4)
    assert stored["loss"] == pytest.approx(kept["loss"], abs=2e-3)
    assert abs(stored["loss"] - evaluations[-1]["loss"]) > 2e-3


def test_the_best_is_chosen_without_the_evaluation_rows_and_survives_a_kill(start, job, tmp_path):
    service = start(environment=faults.with_faults(tmp_path))
    best = train(service, job, *OVERFITTING, "training.keep=best")["result"]
    assert best["steps"] == 400 > 200 > best["best_step"]
    assert (
        best["eval"]["accuracy"] > train(service, job, *OVERFITTING)["result"]["eval"]["accuracy"]
    )

    faults.stop_in_save(tmp_path, 300)
    more = ("training.keep=best", "data.eval=train.jsonl", "training.checkpoint_every_steps=100")
    service.run("submit", job, "--id=a", *sets(*OVERFITTING, *more))
    faults.await_stop(service)
    faults.kill_worker(service, "a")
    other = service.json("wait", "a")["result"]
    assert other["files"]["model.safetensors"] == best["files"]["model.safetensors"]


def test_a_model_over_its_size_target_is_never_the_best(shared, job):
    method = "method={comera: {max_rank: 12, target_ratio: 0.4}}"
    done = train(shared, job, *OVERFITTING, "training.patience=2", method)
    result = done["result"]
    last_cut = all_of("ranks", shared.events(done["job_id"]))[-1]["step"]
    assert result["target_met"] and result["best_step"] >= last_cut > 50
    assert result["model_bytes"] == (job.parent / "out/model.safetensors").stat().st_size


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("weights", ["", "class_weights={c: 5}", "balance_classes=true"])
def test_the_loss_is_a_weighted_mean_of_pytorchs(shared, job, smoothing, weights):
    train(shared, job)
    rows, model = noisy_rows(500, 1), rankfold.torch.load(job.parent / "out")
    labels = tensor([LABELS.index(row["label"]) for row in rows])
    choices = {"": tensor([1, 1, 1]), "c": tensor([1, 1, 5]), "b": 1 / labels.bincount()}
    weight = choices[weights[:1]]
    logits = model(**model.encode(rows)).logits
    each = F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
    expected = ((each * weight[labels]).sum() / weight[labels].sum()).item()
    whole = ("model={pretrained: out}", "training.batch_size=500", "training.max_steps=1")
    loss = (f"training.label_smoothing={smoothing}", *([f"training.{weights}"] if weights else []))
    done = shared.json("run", job, *sets(*whole, *loss), "--out", job.parent / "next")
    assert done["progress"]["loss"] == pytest.approx(expected, abs=1e-4)


def test_a_weight_for_an_unknown_label_is_refused(shared, job):
    said = shared.run("plan", job, "--set=training.class_weights={d: 2}", status=2).stderr
    assert "training.class_weights" in said and '"d"' in said


def test_the_figures_of_each_class_are_those_of_scikit_learn(shared, job):
    out, file = job.parent / "out", job.parent / "eval.jsonl"
    figures = train(shared, job, "training.max_steps=200")["result"]["eval"]
    truths = [row["label"] for row in noisy_rows(200, 2)]
    lines = predictions(shared, out, file)
    guesses = [line["label"] for line in lines]
    expected = precision_recall_fscore_support(truths, guesses)
    for key, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [own[key] for own in figures["classes"]] == pytest.approx(values)
    assert figures["macro_f1"] == pytest.approx(expected[2].mean())
    assert figures["micro_f1"] == pytest.approx(figures["accuracy"])
    matrix = [[own["predicted"].get(label, 0) for label in LABELS] for own in figures["classes"]]
    assert matrix == confusion_matrix(truths, guesses).tolist()
    wrong = [line for line, truth in zip(lines, truths, strict=True) if line["label"] != truth]
    wrong.sort(key=lambda line: -line["probabilities"][line["label"]])
    assert [own["line"] for own in figures["mistakes"]] == [line["line"] for line in wrong[:10]]

    assert shared.json("evaluate", out, file)["classes"] == figures["classes"]
    printed = [line.split() for line in shared.run("evaluate", out, file).stdout.splitlines()]
    assert ["a", *map(str, matrix[0])] in printed
    counts = [sum(row["label"] == label for row in noisy_rows(500, 1)) for label in LABELS]
    assert shared.json("plan", job)["data"]["label_counts"] == counts
    assert ["c", str(counts[2])] in map(str.split, shared.run("plan", job).stdout.splitlines())
