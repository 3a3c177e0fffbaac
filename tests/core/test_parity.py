"""Logits and gradients, against models that transformers built."""

import pytest
import torch

from tests.support.hugging_face import MODELS, compare, tiny_model


@pytest.mark.parametrize("kind", MODELS)
def test_logits_and_gradients_match(tmp_path, kind):
    model = tiny_model(kind)
    model.save_pretrained(tmp_path / "model")
    assert max(compare(model, tmp_path / "model", tmp_path)) < 1e-4


@pytest.mark.parametrize("kind", ["bert", "roberta masked", "llama"])
def test_tt_svd_of_low_rank_weights_changes_nothing(tmp_path, kind):
    model = tiny_model(kind)
    with torch.no_grad():
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.Linear) and "layer" in name:
                layer.weight.copy_(layer.weight[:, :4] @ layer.weight[:4] * 5)
    model.save_pretrained(tmp_path / "model")
    spec = "method { comera { max_rank: 6 order: 1 layers: '*.layer*' } }"
    assert max(compare(model, tmp_path / "model", tmp_path, spec)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_shards_load(tmp_path, dtype):
    model = tiny_model("llama").to(dtype)
    model.save_pretrained(tmp_path / "model", max_shard_size="20KB")
    again = type(model).from_pretrained(tmp_path / "model", dtype=torch.float32)
    assert max(compare(again, tmp_path / "model", tmp_path)) < 1e-4
