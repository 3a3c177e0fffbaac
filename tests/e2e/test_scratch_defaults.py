"""The defaults of a job from scratch that follow from its data."""

import json
import random

import pytest

from tests.support.clicks import write_clicks
from tests.support.harness import all_of, sets, write_spec
from tools.sample_text import documents, snippets


def write_texts(folder, task="text_classification", shuffled=False, **counts):
    texts = documents()
    rows = [
        (text, kind)
        for kind, count in counts.items()
        for text in random.Random(0).sample(snippets(texts[kind], 40), count)
    ]
    labels = [kind for _, kind in rows]
    if shuffled:
        random.Random(1).shuffle(labels)
    lines = (
        json.dumps({"text": text, "label": label})
        for (text, _), label in zip(rows, labels, strict=True)
    )
    (folder / "rows.jsonl").write_text("\n".join(lines))
    return write_spec(folder, task=task, data={"train": "rows.jsonl"})


def test_a_run_stops_when_it_only_learns_its_rows_by_heart(service, tmp_path):
    spec = write_texts(tmp_path, shuffled=True, python=1500, prose=1500)
    small = sets("model={width: 32, feed_forward: 64}", "method=dense")
    service.run("submit", spec, "--id=noise", *small)
    job = service.json("wait", "noise")
    assert job["plan"]["spec"]["training"]["keep"] == "best"
    assert all_of("evaluation", service.events("noise"))
    assert job["result"]["steps"] < job["plan"]["total_steps"]


def test_a_length_that_is_given_or_a_small_file_costs_no_rows(shared, tmp_path):
    def selection_rows(*settings, rows):
        spec = write_texts(tmp_path, python=rows // 2, prose=rows // 2)
        return shared.json("plan", spec, *sets(*settings))["data"].get("selection_rows", 0)

    assert selection_rows(rows=3000) > 0
    assert selection_rows(rows=1000) == 0
    for setting in ("training.epochs=2", "training.max_steps=9", "training.keep=last"):
        assert selection_rows(setting, rows=3000) == 0


def test_a_label_with_one_row_in_fifty_is_learned(shared, tmp_path):
    spec = write_texts(tmp_path, python=4900, prose=100)
    result = shared.json("run", spec, "--out", tmp_path / "model")["result"]
    assert list(result["spec"]["training"]["class_weights"]) == ["prose"]
    # One answer for every row would give 0.495.
    assert result["eval"]["macro_f1"] > 0.65
    unweighted = shared.json("plan", spec, *sets("training.balance_classes=false"))
    assert not unweighted["spec"]["training"].get("class_weights")


def test_a_size_target_narrows_a_model_whose_shape_is_open(shared, tmp_path):
    spec = write_texts(tmp_path, python=500, prose=500)

    def shape(size, *settings):
        plan = shared.json("plan", spec, *sets(f"method.comera.target_bytes={size}", *settings))
        return [plan["spec"]["model"][key] for key in ("blocks", "width")]

    assert shape("2MB") == [2, 256]
    blocks, width = shape("100kB")
    assert blocks == 1 and width < 256
    assert shape("100kB", "model={width: 32, feed_forward: 32}") == [2, 32]


def test_a_resolved_spec_gives_the_same_plan(shared, tmp_path):
    spec = write_texts(tmp_path, python=2900, prose=100)
    plan = shared.json("plan", spec, *sets("method.comera.target_bytes=100kB"))
    spec.write_text(json.dumps(plan["spec"]))
    again = shared.json("plan", spec)
    for key in ("spec", "layers", "total_steps"):
        assert again[key] == plan[key]


@pytest.mark.parametrize(("method", "pooling"), [("comera", "mean"), ("dense", "first_token")])
def test_only_a_model_that_transformers_cannot_load_anyway_takes_the_mean(
    shared, tmp_path, method, pooling
):
    spec = write_texts(tmp_path, python=100, prose=100)
    model = shared.json("plan", spec, *sets(f"method={method}"))["spec"]["model"]
    assert model.get("pooling", "first_token") == pooling


def test_a_masked_model_gets_thousands_of_steps(shared, tmp_path):
    spec = write_texts(tmp_path, "masked_lm", python=5000)
    assert shared.json("plan", spec)["total_steps"] >= 4000


def test_a_click_model_sees_its_rare_ids_once(shared, tmp_path):
    spec = write_spec(tmp_path, task="click_prediction", data={"train": "clicks.csv"})
    for rows, epochs in ((6000, 1), (40_000, 2)):
        write_clicks(tmp_path / "clicks.csv", rows, seed=1)
        assert shared.json("plan", spec)["spec"]["training"]["epochs"] == epochs


@pytest.mark.parametrize(("rows", "batch"), [(20_000, 64), (40_000, 128), (70_000, 256)])
def test_many_short_texts_come_in_larger_batches(shared, tmp_path, rows, batch):
    lines = (f"order {i} came {('late', 'early')[i % 2]},{i % 2}\n" for i in range(rows))
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(lines))
    data = {"train": "rows.csv", "eval": "rows.csv"}
    spec = write_spec(tmp_path, task="text_classification", data=data)
    assert shared.json("plan", spec)["spec"]["training"]["batch_size"] == batch


def test_a_masked_model_starts_at_higher_ranks_unless_the_spec_sets_them(shared, tmp_path):
    spec = write_texts(tmp_path, "masked_lm", python=200)

    def planned(*settings):
        plan = shared.json("plan", spec, *sets(*settings))
        rank = max((rank for layer in plan["layers"] for rank in layer["ranks"]), default=None)
        return rank, plan["spec"]["optimizer"]["weight_decay"]

    assert planned() == (48, 0.1)
    assert planned("method=dense") == (None, 0.1)
    assert planned("method.comera.max_rank=20", "optimizer.weight_decay=0") == (20, 0)
    assert planned("optimizer.kind=adamw") == (24, 0)
