"""Hugging Face folders with more in them than weights and a tokenizer."""

import json
import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, BertForSequenceClassification, PreTrainedTokenizerFast

from tests.support.harness import predictions, write_spec
from tests.support.hugging_face import tiny_model
from tests.support.reviews import NOUNS, reviews, write_lines, write_table

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dull", "great", "Film", *NOUNS]
TEXTS = ["Film film", "a blockbuster plot", "Great cast"]


@pytest.fixture
def bert(tmp_path):
    tiny_model("bert").save_pretrained(tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    write_lines(tmp_path / "new.jsonl", [{"text": text} for text in TEXTS])
    return tmp_path / "bert"


def change_json(path, **keys):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))


def change_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def add_token(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["blockbuster"])
    tokenizer.save_pretrained(folder)


def list_added_token(folder):
    change_json(folder / "tokenizer_config.json", do_lower_case=True)
    change_json(folder / "added_tokens.json", blockbuster=len(WORDS))


def contradict_case(folder):
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    change_json(folder / "tokenizer_config.json", do_lower_case=False)


@pytest.mark.parametrize("change", [add_token, list_added_token, contradict_case])
def test_texts_get_the_ids_that_transformers_gives(shared, bert, change):
    change(bert)
    spec = write_spec(
        bert.parent,
        task="text_classification",
        model={"pretrained": "bert"},
        method="dense",
        data={"train": write_table(bert.parent / "a.csv", reviews(40, "az")).name},
        training={"max_steps": 1},
    )
    shared.run("run", spec, "--out", bert.parent / "out")
    tokenizer = AutoTokenizer.from_pretrained(bert)
    for folder in (bert, bert.parent / "out"):
        assert AutoTokenizer.from_pretrained(folder)(TEXTS) == tokenizer(TEXTS)
        model = BertForSequenceClassification.from_pretrained(folder)
        for text, line in zip(TEXTS, predictions(shared, folder, bert.parent / "new.jsonl")):  # noqa: B905
            expected = model(**tokenizer(text, return_tensors="pt")).logits.softmax(1)[0].tolist()
            assert list(line["probabilities"].values()) == pytest.approx(expected, abs=1e-5)


def test_a_compiled_models_keys_are_read(shared, bert):
    plain = predictions(shared, bert, bert.parent / "new.jsonl")
    change_tensors(bert, lambda tensors: {f"_orig_mod.{k}": v for k, v in tensors.items()})
    assert predictions(shared, bert, bert.parent / "new.jsonl") == plain


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda f: change_json(f / "adapter_config.json", peft_type="LORA"), "adapter"),
        (lambda f: change_json(f / "config.json", auto_map={"AutoModel": "a.B"}), "auto_map"),
        (lambda f: change_tensors(f, lambda t: t | {"bert.gate.weight": torch.ones(2)}), "gate"),
    ],
)
def test_a_part_that_would_be_ignored_is_refused_by_name(shared, bert, change, named):
    change(bert)
    assert named in shared.run("predict", bert, bert.parent / "new.jsonl", status=2).stderr


def test_a_model_that_cannot_run_is_refused_before_its_weights_are_sent(start, bert):
    service, words = start("--max-upload=1MiB"), ("predict", bert, bert.parent / "new.jsonl")
    change_json(bert / "config.json", model_type="t5")
    assert "t5" in service.run(*words, "--queue", status=2).stderr
    os.truncate(bert / "model.safetensors", 20 << 20)
    assert "t5" in service.run(*words, status=2).stderr
    assert max(file.stat().st_size for file in (service.state / "files").iterdir()) < 10_000


def test_what_training_does_not_change_is_carried_through(shared, tmp_path):
    llama, out = tmp_path / "llama", tmp_path / "out"
    tiny_model("llama").save_pretrained(llama)
    pairs = ByteLevelBPETokenizer()
    pairs.train_from_iterator(["a"], special_tokens=["<a>", "<b>", "<c>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pairs._tokenizer, eos_token="<a>")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(llama)
    change_json(llama / "config.json", eos_token_id=[0, 2], my_note="kept")
    (tmp_path / "a.txt").write_text("".join(row["text"] + "\n" for row in reviews(100)))
    spec = write_spec(
        tmp_path,
        task="causal_lm",
        model={"pretrained": "llama"},
        method="dense",
        data={"train": "a.txt", "max_length": 16},
        training={"max_steps": 1},
    )
    shared.run("run", spec, "--out", out)
    for name in ("chat_template.jinja", "generation_config.json"):
        assert (out / name).read_bytes() == (llama / name).read_bytes()
    config = json.loads((out / "config.json").read_text())
    assert (config["eos_token_id"], config["my_note"]) == ([0, 2], "kept")

    # Longer than the rows that it trained on.
    text = "a film with a great plot and a dull ending"
    (line,) = predictions(shared, out, write_lines(tmp_path / "new.jsonl", [{"text": text}]))
    ids = tokenizer(text, return_tensors="pt").input_ids
    expected = type(tiny_model("llama")).from_pretrained(out)(ids, labels=ids).loss.item()
    assert line["loss"] == pytest.approx(expected, abs=1e-4)
