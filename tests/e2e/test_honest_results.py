"""No figure comes from rows that the model has seen, and no broken model is a success."""

import random

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.harness import sets, write_spec
from tests.support.reviews import reviews, write_table


def random_labels(count, seed=1):
    """Only memory can predict them. A word of its own makes each row easy to remember."""
    draw = random.Random(seed)
    words = ["".join(draw.choices("bcdfghklmnprst", k=6)) for _ in range(2 * count)]
    return [
        {"text": f"{words[2 * i]} {words[2 * i + 1]}", "label": draw.choice("ab")}
        for i in range(count)
    ]


def job(folder, rows, steps=2, **data):
    write_table(folder / "a.csv", rows)
    return write_spec(
        folder,
        task="text_classification",
        model={"width": 32, "feed_forward": 32, "blocks": 1},
        method="dense",
        data={"train": "a.csv", **data},
        training={"max_steps": steps},
    )


VARIANTS = {
    "copies": lambda text: [text] * 5,
    "respellings": lambda text: [
        text,
        text.upper(),
        text + "!",
        text.replace(" ", ", "),
        text + "?",
    ],
    "forms": lambda text: [
        text + end for end in (" é", " e\u0301", " É", " E\u0301", " \uff45\u0301")
    ],
    "fragments": lambda text: [f"so {text} too", text, *text.split(), f"so {text}"],
}


@pytest.mark.parametrize("kind", VARIANTS)
def test_random_labels_score_as_chance_on_the_hold_out(shared, tmp_path, kind):
    rows = [r | {"text": text} for r in random_labels(600) for text in VARIANTS[kind](r["text"])]
    spec = job(tmp_path, rows, holdout=0.3)
    result = shared.json("run", spec, "--out", tmp_path / "out")["result"]
    assert result["eval_rows"] == pytest.approx(900, abs=30)
    # The linear baseline remembers every training row.
    assert result["baseline_eval"]["accuracy"] < 0.65


def test_rows_of_the_evaluation_file_that_were_trained_on_are_also_left_out(shared, tmp_path):
    rows = reviews(200)
    write_table(tmp_path / "b.csv", rows[:30] + reviews(20, seed=2))
    spec = job(tmp_path, rows, eval="b.csv")
    result = shared.json("run", spec, "--out", tmp_path / "out")["result"]
    assert (result["eval"]["rows"], result["unseen_eval"]["rows"]) == (50, 20)


def test_a_later_job_holds_out_no_row_that_an_earlier_one_trained_on(shared, tmp_path):
    spec = job(tmp_path, random_labels(400))
    first = shared.json("run", spec, "--out", tmp_path / "first")["result"]
    later = sets(f"model={{pretrained: {tmp_path}/first}}", "training.seed=2", "data.holdout=0.4")
    second = shared.json("run", spec, "--out", tmp_path / "second", *later)["result"]
    assert second["eval_rows"] == first["eval_rows"]
    assert second["initial_eval"]["loss"] == pytest.approx(first["eval"]["loss"], abs=1e-5)

    write_table(tmp_path / "b.csv", random_labels(20, seed=2))
    shared.run("run", spec, "--out", tmp_path / "whole", "--set=data.eval=b.csv")
    seen = shared.run("plan", spec, f"--set=model={{pretrained: {tmp_path}/whole}}", status=2)
    assert "data.eval" in seen.stderr


def test_a_small_text_holds_out_about_a_tenth(shared, tmp_path):
    (tmp_path / "a.txt").write_text("".join(row["text"] + "\n" for row in reviews(100)))
    data = {"train": "a.txt", "tokenizer": "bytes"}
    counts = shared.json("plan", write_spec(tmp_path, task="causal_lm", data=data))["data"]
    assert 0.05 < counts["eval_rows"] / (counts["train_rows"] + counts["eval_rows"]) < 0.2


def test_a_job_that_diverged_fails_and_names_the_rate(shared, tmp_path):
    spec = job(tmp_path, random_labels(200), steps=6)
    wild = sets("optimizer={learning_rate: 2, weight_decay: 3, warmup_steps: 0}")
    error = shared.json("run", spec, "--out", tmp_path / "out", *wild, status=1)["error"]
    assert error["reason"] == "DIVERGED" and "learning_rate, which is 2" in error["message"]
    assert not (tmp_path / "out" / "model.safetensors").exists()


def test_a_damaged_model_does_not_predict(shared, tmp_path):
    out = tmp_path / "out"
    shared.run("run", job(tmp_path, reviews(40)), "--out", out)
    tensors = load_file(out / "model.safetensors")
    huge = {name: torch.full_like(tensor, 1e30) for name, tensor in tensors.items()}
    save_file(huge, out / "model.safetensors")
    predict = ("predict", out, tmp_path / "a.csv")
    assert "hash that result.json gives" in shared.run(*predict, status=2).stderr
    (out / "result.json").unlink()
    done = shared.run(*predict, status=1)
    assert "not finite" in done.stderr and not done.stdout
