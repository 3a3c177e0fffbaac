"""Hugging Face models in and out."""

import json
import os

import huggingface_hub
import pytest
import torch

from tests.support.dense_model import load_model
from tests.support.harness import predictions, rankfold, write_spec
from tests.support.hub import COMMIT, serve_hub
from tests.support.hugging_face import MODELS, tiny_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "fair", "film"]


def table(**labels):
    """Twenty different rows for each word."""
    return "text,label\n" + "".join(
        f"{w} film {i},{k}\n" for i in range(20) for w, k in labels.items()
    )


@pytest.fixture
def folder(tmp_path):
    """A saved classifier with the labels z, a and m, and rows to tune it on."""
    tiny_model("bert").save_pretrained(tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    (tmp_path / "rows.csv").write_text(table(good="a", bad="z"))
    return tmp_path


def tuning(folder, pretrained="bert", **more):
    options = {"data": {"train": "rows.csv"}, "training": {"max_steps": 4}} | more
    return write_spec(
        folder, task="text_classification", model={"pretrained": pretrained}, **options
    )


@pytest.mark.parametrize("kind", MODELS)
def test_an_export_loads_whole_in_transformers(service, tmp_path, kind):
    original = tiny_model(kind)
    original.save_pretrained(tmp_path / "in")
    (tmp_path / "in" / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    service.run("export", tmp_path / "in", "--format", "hf", "--out", tmp_path / "out")
    model, report = type(original).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()), report
    ids = torch.arange(5, 40)[None]
    torch.testing.assert_close(model.state_dict(), original.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(model(ids).logits, original(ids).logits)


def test_a_warm_start_keeps_the_labels_and_reports_its_error(service, folder):
    spec = tuning(
        folder,
        method={"comera": {"max_rank": 6, "layers": ["*.layer.1.*"], "target_ratio": 1}},
        optimizer={"learning_rate": 1e-12},
    )
    result = service.json(
        "run",
        spec,
        "--set=method.comera.gate_learning_rate=0",
        "--out",
        folder / "out",
        "--id",
        "warm",
    )["result"]
    assert len(result["ranks"]) == 6
    assert result["initial_eval"]["loss"] == pytest.approx(result["eval"]["loss"], abs=1e-4)
    before, after = tiny_model("bert"), load_model(folder / "out")
    assert after.config.id2label == before.config.id2label
    pairs = [
        (before.get_submodule(name).weight, after.get_submodule(name).weight)
        for name in result["ranks"]
    ]
    error = sum((a - b).square().sum() for a, b in pairs) / sum(a.square().sum() for a, _ in pairs)
    assert result["decomposition_error"] == pytest.approx(error.sqrt().item(), abs=1e-3)
    kinds = [
        next(k for k in ("warm_start", "evaluation", "progress", "time") if k in e)
        for e in service.events("warm")
    ]
    assert kinds.index("warm_start") < kinds.index("evaluation") < kinds.index("progress")

    (folder / "new.txt").write_text("fair film\n\nbad\n")
    lines = predictions(service, folder / "out", folder / "new.txt")
    assert [line["line"] for line in lines] == [1, 3]
    expected = after(torch.tensor([[2, 7, 8, 3]])).logits[0].softmax(0).tolist()
    assert lines[0]["probabilities"] == pytest.approx(
        dict(zip("zam", expected, strict=True)), abs=1e-4
    )


def test_a_cut_that_loses_what_the_model_knew_is_reported(service, folder):
    longer = {"training": {"epochs": 60}, "optimizer": {"learning_rate": 0.002}}
    service.run("run", tuning(folder, method="dense", **longer), "--out", folder / "a")
    method = {"comera": {"max_rank": 1, "target_ratio": 1, "calibration_tokens": 0}}
    data = {"train": "rows.csv", "eval": "rows.csv"}
    spec = tuning(folder, "a", data=data, method=method, optimizer={"learning_rate": 1e-9})
    plain = service.json("run", spec, "--out", folder / "b")["result"]
    assert any("from where it stood before training" in each for each in plain["warnings"])
    setting = "--set=method.comera.calibration_tokens="
    weighted = service.json("run", spec, setting, "--out", folder / "c")["result"]
    assert weighted["eval"]["accuracy"] == 1


def test_other_labels_get_a_new_head(service, folder):
    (folder / "rows.csv").write_text(table(good="up", bad="down", fair="a"))
    done = service.run("run", tuning(folder, method="dense"), "--out", folder / "out")
    assert 'these are new: "classifier.bias", "classifier.weight"' in done.stderr
    assert list(load_model(folder / "out").config.label2id) == ["a", "down", "up"]


def edit_config(model, **changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: os.truncate(m / "model.safetensors", 50_000), "model.safetensors: is cut short"),
        (lambda m: (m / "model.safetensors").rename(m / "pytorch_model.bin"), "pickled weights"),
        (lambda m: (m / "vocab.txt").unlink(), "has no tokenizer.json or vocab.txt"),
        (lambda m: edit_config(m, model_type="t5"), 'model_type is "t5"'),
        (lambda m: edit_config(m, hidden_act="relu"), 'hidden_act is "relu"'),
        (lambda m: edit_config(m, num_hidden_layers=3), "lacks the tensor bert.encoder.layer.2"),
        (lambda m: edit_config(m, intermediate_size=9), "its config.json implies 9"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(service, folder, damage, message):
    damage(folder / "bert")
    assert message in service.run("submit", tuning(folder), status=2).stderr
    assert service.json("list")["jobs"] == []


def test_the_weights_are_part_of_a_jobs_identity_and_are_never_overwritten(service, folder):
    spec = tuning(folder, method="dense")
    service.run("run", spec, "--id", "one", "--out", folder / "out")
    assert (
        "replace the model itself"
        in service.run("export", folder / "out", "--out", folder / "out", status=2).stderr
    )
    (folder / "out" / "model.safetensors").replace(folder / "bert" / "model.safetensors")
    assert "exists with another spec" in service.run("submit", spec, "--id", "one", status=2).stderr
    assert "model.pretrained" in service.run("submit", tuning(folder, "job:none"), status=2).stderr


def test_predict_refuses_what_it_would_get_wrong(service, folder):
    service.run("run", tuning(folder, method="dense"), "--out", folder / "out")

    def predict(model, name, content, *more, status=0):
        (folder / name).write_text(content)
        return service.run("predict", folder / model, folder / name, *more, status=status)

    assert predict("out", "a.csv", "kind,review\nword,good\ntext,bad\n").stdout.count("\n") == 2
    assert predict("out", "a.txt", "text,label\ngood,a\n").stdout.count("\n") == 1
    assert predict("out", "a.txt", "good\tfilm\n \nbad\n").stdout.count("\n") == 2
    assert "data.column_names" in predict("out", "a.csv", "good\nbad\n", status=2).stderr
    pair = "--set=data.text_columns=a,b"
    assert "name as many" in predict("out", "a.csv", "a,b\nx,y\n", pair, status=2).stderr
    model = tiny_model("bert")
    model.classifier.bias.data[1] = torch.nan
    model.save_pretrained(folder / "bert")
    assert "classifier.bias has values" in predict("bert", "a.txt", "good", status=1).stderr
    edit_config(folder / "bert", problem_type="ranking")
    assert "problem_type" in predict("bert", "a.txt", "good", status=2).stderr

    scoring = {"operation": "predict", "model": {"pretrained": "out"}, "data": {"eval": "a.txt"}}
    service.run("submit", write_spec(folder, **scoring), "--id=scored")
    service.run("wait", "scored")
    refused = service.run("download", "scored", "--out", folder / "out", status=2)
    assert "would replace one" in refused.stderr


def test_a_new_model_removes_the_old_ones_files_and_no_others(service, folder):
    out = folder / "out"
    service.run("run", tuning(folder, method="dense"), "--out", out)
    (out / "tokenizer.json").write_text("mine")
    spec = write_spec(
        folder,
        task="text_classification",
        data={"train": "rows.csv", "tokenizer": "bytes"},
        training={"max_steps": 20},
    )
    assert "--overwrite" in service.run("run", spec, "--out", out, status=2).stderr
    (out / "tokenizer.json").rename(out / "notes")
    service.run("run", spec, "--out", out, "--overwrite")
    listed = json.loads((out / "result.json").read_text())["files"]
    assert {path.name for path in out.iterdir()} == {*listed, "result.json", "README.md", "notes"}


@pytest.fixture
def hub(folder):
    with serve_hub(folder) as served:
        yield served


def test_a_name_is_downloaded_once_into_the_usual_cache(folder, hub):
    calls, environment = hub
    spec = tuning(folder, "acme/tiny", method="dense")
    assert (
        "not in the cache"
        in rankfold("plan", spec, env=environment | {"HF_HUB_OFFLINE": "1"}, status=2).stderr
    )
    assert calls == []
    (folder / "garble").touch()
    assert "did not arrive whole" in rankfold("plan", spec, env=environment, status=2).stderr
    (folder / "garble").unlink()
    assert (
        "Downloading acme/tiny/model.safetensors" in rankfold("plan", spec, env=environment).stderr
    )
    assert not any(token for _, _, token in calls), "it would not have gone over TLS"
    cached = huggingface_hub.hf_hub_download(
        "acme/tiny", "model.safetensors", cache_dir=folder / "home" / "hub", local_files_only=True
    )
    assert f"snapshots/{COMMIT}/" in cached

    calls.clear()
    rankfold("plan", spec, env=environment)
    assert {method for method, _, _ in calls} == {"HEAD"}
    calls.clear()
    rankfold("plan", spec, env=environment | {"HF_HUB_OFFLINE": "1"})
    assert calls == []
    for name, message in [
        ("acme/other", "gives no such model"),
        ("../no/where", "is not a folder"),
    ]:
        assert message in rankfold("plan", tuning(folder, name), env=environment, status=2).stderr


def test_a_download_that_breaks_off_goes_on_where_it_stopped(folder, hub):
    assert 100_000 < (folder / "bert" / "model.safetensors").stat().st_size < 300_000
    (folder / "break-off").touch()
    rankfold("plan", tuning(folder, "acme/tiny", method="dense"), env=hub[1])
    assert not list((folder / "home").rglob("*incomplete*"))
