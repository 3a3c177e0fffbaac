"""Today's programs and Python package on the models of each release."""

import csv
import json

import pytest

import rankfold
from tests.support.harness import predictions, write_spec
from tests.support.predictions import assert_same_predictions
from tests.support.releases import each_job, recorded


def read_table(path):
    with path.open() as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


@pytest.fixture
def service(release, upgrade):
    return upgrade(release)


@pytest.fixture
def model(service, job_id):
    return service.state.parent / "models" / job_id


@pytest.fixture
def rows(service, release, job_id):
    return service.state.parent / release.contents["succeeded"][job_id]


@pytest.fixture
def expected(service, job_id):
    return recorded(service.state.parent, job_id, "predictions")


@each_job("succeeded")
def test_a_model_and_its_export_predict_as_it_did(service, model, rows, expected, tmp_path):
    assert_same_predictions(predictions(service, model, rows), expected)
    source = f"job:{model.name}"
    # transformers has no DLRM to export to.
    if not (model / "preprocessing.json").exists():
        service.run("export", source, "--out", tmp_path)
        assert not json.loads((tmp_path / "config.json").read_text())["rankfold"]["layers"]
        source = tmp_path
    assert_same_predictions(predictions(service, source, rows), expected)


@each_job("succeeded")
def test_a_job_starts_from_a_model(service, model, rows, tmp_path):
    folder = service.state.parent
    first = json.loads((folder / f"{model.name}.json").read_text())
    data = {k: v for k, v in first["data"].items() if k in ("max_length", "prompt", "label_words")}
    spec = write_spec(
        tmp_path,
        task=first["task"],
        model={"pretrained": str(model)},
        data=data
        | {
            "train": str(folder / first["data"]["train"]),
            "eval": str(rows),
            "text_columns": first["data"].get("text_columns"),
        },
        method=next(iter(first["method"])) if isinstance(first["method"], dict) else "dense",
        training=first["training"] | {"max_steps": 2},
    )
    result = service.json("run", spec, "--out", tmp_path / "out")["result"]
    earlier = json.loads((model / "result.json").read_text())
    # The ids of rows that the release held out are new, and each gets a row.
    grows = first["task"] == "click_prediction"
    assert 1 <= result["parameters"] / earlier["parameters"] <= (1.05 if grows else 1)
    # The next test holds the loader to the release's predictions.
    loaded, table = rankfold.torch.load(model), read_table(rows)
    labels = [row.get("label", row.get("clicked")) for row in table] if loaded.labels else None
    # A job also scores a causal text's end.
    batch = loaded.train(first["task"] == "causal_lm").encode(table, labels)
    loss = loaded.eval()(**batch).loss.item()
    assert result["initial_eval"]["loss"] == pytest.approx(loss, abs=1e-4)


@each_job("succeeded")
def test_python_loads_a_model(model, rows, expected):
    assert_same_predictions(rankfold.torch.load(model).predict(read_table(rows)), expected)
