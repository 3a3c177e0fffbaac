"""`rankfold predict` and rankfold.torch, which each turn rows into a model's inputs."""

import functools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rankfold
from tests.support.harness import predictions, sets
from tests.support.predictions import assert_same_predictions
from tools.sample_jobs import JOBS, base_of, write_inputs

TEXT_MODELS = {
    "word pieces": "bert-comera",
    "a pair": "bert-pairs",
    "a pair of bytes, in RoBERTa": "roberta-comera",
    "a prompt": "prompt-dense",
    "masked bytes": "masked-dense",
    "masked byte pairs, in RoBERTa": "masked-roberta",
    "causal bytes": "llama-grouped-tied",
}
TEXTS = [
    "import os",
    "",
    "x",
    " a\tb ",
    "\u00a0wide\u3000space\u2003",
    "two\nlines\r\n",
    "Café Ǆ İstanbul e\u0301 東京 😀",
    "zero\u200bwidth \x07 \ufffd",
    "a <pad> b <pad>",
    "<s> </s> <mask> a<mask>",
    "[CLS] [SEP] [MASK] [PAD] [UNK]",
    "x" * 150,
    "long " * 90,
    *("abcdefghijklmnopqrstuvwxyz"[:length] for length in range(20, 27)),
    12,
    1.0,
    True,
    None,
]

CLICK_MODELS = {"listed categories": "clicks-adalomo", "hashed categories": "clicks-comera"}
PRICES = [3, -3, 2.5, "7", " 7 ", "+7", "1e3", "0x10", "1,5", "0,234", "1,2345", "\u22124"]
PRICES += [1e300, -1e300, None, "", "NaN", " n/a ", "\\N", "-"]
CATEGORIES = [
    "s1",
    " s1 ",
    "S1",
    "unseen",
    "東京",
    7,
    7.0,
    "7.00",
    "007",
    "-7.",
    7.5,
    True,
    "",
    None,
]


def click(**changes):
    return {"price": 3, "shop": "s1", "user_id": 7} | changes


# A model, and whole tables.
ACCEPTED = {
    "respelt columns": ("clicks-adalomo", [{"PRICE": 3, "Shop": "s2", "User-Id": 7, "more": 1}]),
    "a missing key": ("clicks-adalomo", [{"shop": "s2"}, click(), {"price": 1}]),
    "a missing text": ("bert-pairs", [{"text": "a", "more": None}, {"text": None, "more": "b"}]),
    "a usual column": ("bert-comera", [{"review": "import os", "title": "a"}]),
    "a usual pair": ("bert-pairs", [{"hypothesis": "import os", "premise": "a"}]),
    "a usual column of a language model": ("masked-dense", [{"content": "import os"}]),
}
REFUSED = {
    "thousands or a decimal comma": ("clicks-adalomo", [click(price="1,234")]),
    "a currency": ("clicks-adalomo", [click(price="$5")]),
    "Python's own spelling": ("clicks-adalomo", [click(price="1_000")]),
    "another script's digits": ("clicks-adalomo", [click(price="٣")]),
    "infinity": ("clicks-adalomo", [click(price="inf")]),
    "a list for a category": ("clicks-adalomo", [click(shop=["s1"])]),
    "no such feature": ("clicks-adalomo", [{"price": 3, "shop": "s1"}]),
    "an object for a text": ("bert-comera", [{"text": {"a": "b"}}]),
    "no such text": ("bert-comera", [{"title": "a", "body": "b"}]),
    "a row without its text": ("bert-comera", [{"text": "a"}, {"body": "b"}]),
    "half a pair": ("bert-pairs", [{"text": "a"}]),
}


def change_weights(folder, change):
    tensors = load_file(folder / "model.safetensors")
    changed = {name: change(name, tensor).astype(np.float32) for name, tensor in tensors.items()}
    save_file(changed, folder / "model.safetensors", {"format": "pt"})
    (folder / "result.json").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def model(shared, tmp_path_factory):
    """Gives the folder of a sample job's model."""
    write_inputs(folder := tmp_path_factory.mktemp("models"))

    @functools.cache
    def trained(name):
        if base_of(name):
            trained(base_of(name))
        short = sets("training.max_steps=4")
        shared.run("run", folder / f"{name}.json", f"--id={name}", "--out", folder / name, *short)
        # Small weights would give every row nearly the same answer, whatever its tokens.
        draw = np.random.default_rng(1)
        change_weights(
            folder / name, lambda _, w: w + 0.5 * (w.ndim > 1) * draw.standard_normal(w.shape)
        )
        return folder / name

    return trained


def write_rows(folder, rows):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def assert_both_predict(shared, folder, rows, scratch):
    served = predictions(shared, folder, write_rows(scratch, rows))
    loaded = rankfold.torch.load(folder)
    # Alone, a row has no padding, and decides the type of its batch.
    for batch_size in (1, 7):
        assert_same_predictions(loaded.predict(rows, batch_size=batch_size), served)
    return served


def count_distinct(served):
    """The answers that the comparison can tell apart."""
    figures = (
        max(line["probabilities"].values()) if "label" in line else line.get("loss", 0)
        for line in served
    )
    return len({round(figure, 3) for figure in figures})


@pytest.mark.parametrize("kind", TEXT_MODELS)
def test_both_tokenise_alike(shared, model, tmp_path, kind):
    name = TEXT_MODELS[kind]
    rows = [{"text": text} for text in TEXTS]
    if "text_columns" in JOBS[name]["data"]:
        rows = [{"text": a, "more": b} for a in TEXTS for b in ("", "a b", "b " * 11, a)]
    assert count_distinct(assert_both_predict(shared, model(name), rows, tmp_path)) >= 8


@pytest.mark.parametrize("kind", CLICK_MODELS)
def test_both_read_features_alike(shared, model, tmp_path, kind):
    rows = [click(price=price) for price in PRICES]
    rows += [click(shop=value, user_id=value) for value in CATEGORIES]
    served = assert_both_predict(shared, model(CLICK_MODELS[kind]), rows, tmp_path)
    assert count_distinct(served) >= 8


@pytest.mark.parametrize("case", ACCEPTED)
def test_both_find_the_columns(shared, model, tmp_path, case):
    name, rows = ACCEPTED[case]
    assert_both_predict(shared, model(name), rows, tmp_path)


@pytest.mark.parametrize("case", REFUSED)
def test_both_refuse_rows(shared, model, tmp_path, case):
    name, rows = REFUSED[case]
    shared.run("predict", model(name), write_rows(tmp_path, rows), status=2)
    with pytest.raises(rankfold.InputError, match="INVALID_DATA"):
        rankfold.torch.load(model(name)).predict(rows)


def test_both_give_no_perplexity_for_a_huge_loss(shared, model, tmp_path):
    folder = model("llama-comera")
    change_weights(folder, lambda name, w: w * 1000 if name == "lm_head.weight" else w)
    (line,) = assert_both_predict(shared, folder, [{"text": "import os"}], tmp_path)
    assert line["loss"] > 710 and line["perplexity"] is None
