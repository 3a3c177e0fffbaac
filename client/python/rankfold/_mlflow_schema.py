"""A job's data and its model's signature, in MLflow's terms."""

from collections.abc import Mapping
from typing import Any

from mlflow.data.code_dataset_source import CodeDatasetSource
from mlflow.data.meta_dataset import MetaDataset
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map, Schema

from rankfold.types import Lineage

_PROBABILITIES = Map(DataType.double)
_CLASSIFIER = {"label": "string", "probabilities": _PROBABILITIES}
_LANGUAGE_MODEL = {"tokens": "long", "loss": "double", "perplexity": "double"}
_OUTPUTS: dict[str, dict[str, Any]] = {
    "text_classification": _CLASSIFIER,
    "click_prediction": _CLASSIFIER,
    "text_regression": {"value": "double"},
    "multi_label_classification": {
        "labels": Array(DataType.string),
        "probabilities": _PROBABILITIES,
    },
    "token_classification": {"entities": AnyType(), "tags": AnyType()},
    "causal_lm": _LANGUAGE_MODEL,
    "masked_lm": _LANGUAGE_MODEL,
    "instruction_tuning": {"completion": "string", "tokens": "long", "finish_reason": "string"},
}
# Their rows may be lists, of words or of messages.
_NESTED = ("token_classification", "instruction_tuning")


def _inputs(task: str, data: Mapping[str, Any]) -> list[ColSpec]:
    """MLflow drops any column that is not here. The model itself says which are missing."""
    features = [*data.get("numeric_columns", ()), *data.get("categorical_columns", ())]
    names = features or data.get("text_columns") or ["text"]
    kind = AnyType() if features or task in _NESTED or names == ["input_ids"] else "string"
    # MLflow makes a list of texts or of pairs a frame whose columns are numbered. It takes the
    # name 0 for none, and so for the column's place.
    numbers = [] if features or task in _NESTED else range(len(names))
    return [ColSpec(kind, name, required=False) for name in (*numbers, *names)]


def signature_of(spec: Mapping[str, Any]) -> ModelSignature:
    task = spec["task"]
    outputs = [ColSpec(kind, name, required=False) for name, kind in _OUTPUTS[task].items()]
    return ModelSignature(Schema(_inputs(task, spec["data"])), Schema(outputs))


def data_sets(spec: Mapping[str, Any], lineage: Lineage) -> dict[str, MetaDataset]:
    """By their contexts. A digest is the start of a file's SHA-256."""
    sets = {}
    for key, context in (("train", "training"), ("eval", "evaluation")):
        name = spec["data"].get(key)
        files = {
            file: sha256
            for file, sha256 in lineage.data.items()
            if file == name or file.startswith(f"data.{key}/")
        }
        if not files:
            continue
        # MLflow takes 36 characters at most. For shards it makes one from the source.
        digest = next(iter(files.values())).removeprefix("file:")[:32] if len(files) == 1 else None
        source = CodeDatasetSource(dict(list(files.items())[:200]))
        sets[context] = MetaDataset(source, name=name[:500], digest=digest)
    return sets
