"""Today's programs and Python package on the models of each release."""

import csv
import json

import pytest

import rankfold
from tests.support.harness import predictions, write_spec
from tests.support.predictions import assert_same_predictions
from tests.support.releases import each_job, recorded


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
def test_a_job_starts_from_a_model(service, model, tmp_path):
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
            "text_columns": first["data"].get("text_columns"),
        },
        method=next(iter(first["method"])) if isinstance(first["method"], dict) else "dense",
        training=first["training"] | {"max_steps": 2},
    )
    result = service.json("run", spec, "--out", tmp_path / "out")["result"]
    earlier = json.loads((model / "result.json").read_text())
    assert result["parameters"] == earlier["parameters"]
    # The seed gives the same hold-out. The model computed in FP32 whatever its precision.
    assert result["initial_eval"]["loss"] == pytest.approx(earlier["eval"]["loss"], abs=1e-4)


@each_job("succeeded")
def test_python_loads_a_model(model, rows, expected):
    with rows.open() as file:
        table = list(csv.DictReader(file) if rows.suffix == ".csv" else map(json.loads, file))
    assert_same_predictions(rankfold.torch.load(model).predict(table), expected)
