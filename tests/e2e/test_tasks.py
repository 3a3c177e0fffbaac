"""Click prediction and language models, from a user's files to predictions."""

import hashlib
import json
import math
import zlib

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.clicks import write_clicks
from tests.support.dense_model import dense_tensors, load_model
from tests.support.harness import predictions, write_spec
from tools.sample_text import documents


def click_chances(folder, rows):
    """DLRM in PyTorch, from what docs/formats.md says of the files."""
    config = json.loads((folder / "config.json").read_text())
    steps = json.loads((folder / "preprocessing.json").read_text())
    tensors = dense_tensors(folder, config["rankfold"]["layers"])

    def number(row, column):
        value = float(row[column["name"]] or 0)
        return (math.copysign(math.log1p(abs(value)), value) - column["mean"]) / column["deviation"]

    def index(row, column):
        value = str(row[column["name"]])
        if "hashed_rows" in column:
            return zlib.crc32(value.encode()) % column["hashed_rows"]
        key = hashlib.sha256(value.encode()).hexdigest()[:16]
        return column["hashes"].index(key) + 1 if key in column["hashes"] else 0

    def layer(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    vectors = [
        tensors[f"tables.{i}.weight"][[index(row, column) for row in rows]]
        for i, column in enumerate(steps["categorical"])
    ]
    x = sum(vectors)
    if steps["numeric"]:
        x = torch.tensor([[number(row, c) for c in steps["numeric"]] for row in rows]).clamp(
            -10, 10
        )
        for i in range(len(config["bottom_layers"]) + 1):
            x = layer(f"bottom.{i}", x).relu()
    vectors.insert(0, x)
    pairs = [(a * b).sum(1, keepdim=True) for i, a in enumerate(vectors) for b in vectors[:i]]
    x = torch.cat([x, *pairs], 1)
    for i in range(len(config["top_layers"])):
        x = layer(f"top.{i}", x).relu()
    return layer(f"top.{i + 1}", x).flatten().sigmoid()


@pytest.mark.parametrize(
    "data",
    [{}, {"table_rows": [1009, 100003]}, {"categorical_columns": ["price", "shop", "user_id"]}],
)
def test_clicks_train_and_score_as_pytorch_does(service, tmp_path, data):
    write_clicks(tmp_path / "train.csv", 6000, seed=1)
    rows = write_clicks(tmp_path / "eval.csv", 500, seed=2)
    data = data | {"train": "train.csv", "eval": "eval.csv"}
    spec = write_spec(tmp_path, task="click_prediction", data=data, training={"batch_size": 32})
    out = tmp_path / "model"
    job = service.json("run", spec, "--out", out, "--id", "clicks")
    scores = job["result"]["eval"]
    assert scores["auc"] > 0.7
    assert service.scrape()['rankfold_job_eval_auc_ratio{job_id="clicks"}'] == pytest.approx(
        scores["auc"]
    )

    lines = predictions(service, out, tmp_path / "eval.csv")
    assert [line["line"] for line in lines] == list(range(2, 502))
    chances = torch.tensor([line["probabilities"]["yes"] for line in lines])
    torch.testing.assert_close(chances, click_chances(out, rows), atol=1e-4, rtol=0)
    truth = torch.tensor([row["clicked"] == "yes" for row in rows])
    gaps = chances[truth, None] - chances[~truth]
    # Hashed rows differ, but their logits may be so close that their FP32 chances tie.
    unordered = (gaps == 0).float().mean().item() / 2 if "table_rows" in data else 0
    assert scores["auc"] == pytest.approx((gaps.sign().mean().item() + 1) / 2, abs=1e-4 + unordered)
    entropy = torch.nn.functional.binary_cross_entropy
    loss = entropy(chances, truth.float()).item()
    base = entropy(truth.float().mean().expand(500), truth.float()).item()
    assert [scores["loss"], scores["normalised_cross_entropy"]] == pytest.approx(
        [loss, loss / base], abs=1e-4
    )

    # Other training rows, and the same mapping of categories.
    write_clicks(tmp_path / "train.csv", 300, seed=3)
    spec = write_spec(
        tmp_path,
        task="click_prediction",
        model={"pretrained": "job:clicks"},
        data={"train": "train.csv", "eval": "eval.csv"},
    )
    again = service.json("run", spec, "--out", tmp_path / "again")["result"]
    assert again["ranks"] == job["result"]["ranks"]
    assert again["initial_eval"]["loss"] == pytest.approx(scores["loss"], abs=1e-5)
    if "table_rows" in data:
        # Other modes need the whole table.
        kept = service.json("plan", spec)["estimated_memory_bytes"]
        formed = service.json("plan", spec, "--set=method.comera.order=3")
        assert formed["estimated_memory_bytes"] > kept + 100003 * 16 * 4
    assert (
        "transformers does not have"
        in service.run("export", out, "--out", tmp_path / "hf", status=2).stderr
    )


@pytest.fixture
def prose(tmp_path):
    texts = [text[:3000] for texts in documents().values() for text in texts[:10]]
    (tmp_path / "train.txt").write_text("\n".join(texts))
    (tmp_path / "train.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    return tmp_path


def language_job(folder, task, **data):
    return write_spec(
        folder,
        task=task,
        model={"blocks": 2, "width": 64, "feed_forward": 128},
        data={"max_length": 32, **data},
        method={"comera": {"max_rank": 8}},
        optimizer={"learning_rate": 0.005},
        training={"max_steps": 150, "batch_size": 16},
    )


@pytest.mark.parametrize("tokenizer", [{"tokenizer": "bytes"}, {"vocabulary_size": 1200}])
def test_a_causal_model_scores_text_as_its_export_does(service, prose, tokenizer):
    spec = language_job(prose, "causal_lm", train="train.txt", **tokenizer)
    scores = service.json("run", spec, "--out", prose / "model")["result"]["eval"]
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))
    assert scores["nats_per_byte"] < 3.6
    assert (scores["nats_per_byte"] == scores["loss"]) == ("tokenizer" in tokenizer)

    texts = ["import os", "", "the café is open", "long " * 60]
    (prose / "new.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    lines = predictions(service, prose / "model", prose / "new.jsonl")
    service.run("export", prose / "model", "--format", "hf", "--out", prose / "hf")
    model, report = AutoModelForCausalLM.from_pretrained(prose / "hf", output_loading_info=True)
    assert not any(report.values()), report
    for text, line in zip(texts, lines, strict=True):
        ids = AutoTokenizer.from_pretrained(prose / "hf")(text, return_tensors="pt").input_ids
        assert line["tokens"] == ids.numel() - 1
        if 0 < line["tokens"] <= 32:
            assert line["loss"] == pytest.approx(model(ids, labels=ids).loss.item(), abs=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_a_masked_model_trains_and_starts_a_classifier(service, prose, spec, architecture):
    job = language_job(prose, "masked_lm", train="train.jsonl", tokenizer="bytes")
    choice = ("--set", f"model.architecture={architecture}")
    result = service.json("run", job, *choice, "--out", prose / "model")["result"]
    assert result["eval"]["nats_per_byte"] < 3.8
    assert (
        sum(p.numel() for p in load_model(prose / "model").parameters())
        == result["dense_parameters"]
    )

    job = write_spec(
        prose,
        task="text_classification",
        model={"pretrained": "model"},
        data={"train": str(spec.parent / "rows.jsonl")},
        training={"max_steps": 5},
    )
    service.run("run", job, "--out", prose / "tuned", "--id", "tuned")
    (start,) = [e["warm_start"] for e in service.events("tuned") if "warm_start" in e]
    assert "decomposition_error" not in start
    assert len(start["new_tensors"]) == 4


def test_data_is_tokenised_once(service, prose):
    spec = language_job(prose, "causal_lm", train="train.txt", tokenizer="bytes")

    def cache_after(*settings):
        service.run("plan", spec, *(f"--set={setting}" for setting in settings))
        return {entry: entry.stat().st_mtime_ns for entry in prose.glob("*/cache/*")}

    first = cache_after()
    assert len(first) == 1
    assert cache_after("method=dense", "training.batch_size=3") == first
    assert len(cache_after("data.max_length=16")) == 2
    (prose / "train.txt").write_text("other text\n" * 1000)
    entries = cache_after()
    assert len(entries) == 3
    for entry in entries:
        entry.write_text("torn")
    assert cache_after() != entries
