"""rankfold.torch.load against transformers, on folders that it wrote."""

import json

import pytest
import torch
import transformers

import rankfold

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "fair", "film", "it", "was"]
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "vocab_size": 11}


@pytest.fixture
def write(tmp_path):
    """Gives transformers' model, and Rankfold's from the same folder."""

    def write_model(name, task, settings=(), **own):
        family = getattr(transformers, name)
        torch.manual_seed(1)
        model = family(family.config_class(**SIZES, **dict(settings))).eval()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(tmp_path)
        (tmp_path / "vocab.txt").write_text("\n".join(WORDS) + "\n")
        (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
        config = json.loads((tmp_path / "config.json").read_text())
        usual = {"format_version": 1, "text_columns": ["text"], "max_length": 12, "layers": {}}
        config["rankfold"] = usual | {"task": task} | own
        (tmp_path / "config.json").write_text(json.dumps(config))
        return model, rankfold.torch.load(tmp_path)

    return write_model


def test_a_causal_text_keeps_its_last_token(write):
    _, loaded = write("LlamaForCausalLM", "causal_lm", {"eos_token_id": 3}, max_length=3)
    batch = loaded.encode(["good film it was bad"])
    assert batch["input_ids"].tolist() == [[2, 5, 0, 0], [8, 9, 10, 6]]
    assert batch["labels"].tolist() == [[5, 8, -100, -100], [9, 10, 6, -100]]
    batch = loaded.train().encode(["good film it was bad"])
    assert batch["input_ids"].tolist() == [[2, 5, 8], [9, 10, 6]]
    assert batch["labels"].tolist() == [[5, 8, 9], [10, 6, 3]]
    with pytest.raises(rankfold.InputError, match="makes its own labels"):
        loaded.encode(["good"], ["up"])


def test_an_unknown_task_is_refused(write):
    with pytest.raises(rankfold.InputError, match="newer Rankfold"):
        write("BertForMaskedLM", "translation")
