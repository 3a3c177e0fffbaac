"""Loads a Rankfold model with transformers, and classifies a text or a pair.

    python load_model.py MODEL_DIR TEXT [SECOND_TEXT]

The cores are multiplied out into ordinary matrices, so the loaded model has its dense size.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import BertConfig, BertForSequenceClassification, BertTokenizerFast


def expand(layer: dict[str, Any], cores: list[torch.Tensor]) -> torch.Tensor:
    """A layer's weight, as PyTorch stores it."""
    product = cores[0]
    for core in cores[1:]:
        product = torch.tensordot(product, core, dims=1)
    product = product[0, ..., 0]
    if layer["format"] == "ttm":
        # Row and column modes alternate.
        product = product.permute(*range(0, product.dim(), 2), *range(1, product.dim(), 2))
    matrix = product.reshape(math.prod(layer["row_modes"]), -1)[: layer["rows"], : layer["columns"]]
    return matrix if layer["format"] == "ttm" else matrix.T


def load_model(folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    own = config.pop("rankfold")
    if own["format_version"] != 1:
        raise ValueError(f"{folder} has format {own['format_version']}; use a newer loader")
    tensors = load_file(folder / "model.safetensors")
    for name, layer in own["layers"].items():
        cores = [tensors.pop(f"{name}.cores.{k}") for k in range(len(layer["ranks"]) + 1)]
        tensors[f"{name}.weight"] = expand(layer, cores)
    model = BertForSequenceClassification(BertConfig.from_dict(config | {"model_type": "bert"}))
    model.load_state_dict(tensors)
    return model.eval()


def load_tokenizer(folder: Path) -> Any:
    return BertTokenizerFast.from_pretrained(folder, config=BertConfig())


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    model = load_model(folder)
    inputs = load_tokenizer(folder)(*sys.argv[2:], truncation=True, return_tensors="pt")
    for index, probability in enumerate(model(**inputs).logits[0].softmax(0).tolist()):
        print(f"{probability:6.1%}  {model.config.id2label[index]}")


if __name__ == "__main__":
    main()
