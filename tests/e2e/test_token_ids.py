"""Rows that come tokenised."""

import pandas as pd
import pytest
import torch
import transformers

import rankfold
from tests.support.harness import predictions, sets, write_spec
from tests.support.predictions import assert_same_predictions
from tests.support.reviews import NOUNS, reviews, write_lines

TINY = {"width": 32, "feed_forward": 32, "blocks": 1}
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *NOUNS, "dull", "great"]
ROWS = reviews(120)


def tokenised(folder, rows, **options):
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    texts = ([text for key, text in row.items() if key != "label"] for row in rows)
    return [
        dict(tokenizer(*own, **options)) | {"label": row["label"]}
        for own, row in zip(texts, rows, strict=True)
    ]


def job(folder, train, task="text_classification", **data):
    options = {"model": TINY, "method": "dense", "training": {"max_steps": 3}}
    return write_spec(folder, task=task, data={"train": train, **data}, **options)


def train(service, spec, *settings):
    arguments = ("--out", spec.parent / "model", "--overwrite", *sets(*settings))
    return service.json("run", spec, *arguments)["result"]


def assert_python_agrees(service, folder, rows):
    served = predictions(service, folder / "model", write_lines(folder / "new.jsonl", rows))
    assert_same_predictions(rankfold.torch.load(folder / "model").predict(rows), served)
    return served


@pytest.mark.parametrize("kind", ["single", "pairs", "masked_lm"])
def test_padded_ids_train_the_same_model_as_their_texts(shared, tmp_path, kind):
    rows = ROWS
    if kind == "pairs":
        rows = [{"premise": r["text"], "hypothesis": "the plot", "label": r["label"]} for r in ROWS]
    task = kind if kind == "masked_lm" else "text_classification"
    ids = tokenised(tmp_path, rows, padding="max_length", max_length=20)
    write_lines(tmp_path / "texts.jsonl", rows)
    write_lines(tmp_path / "ids.jsonl", ids)
    pd.DataFrame(ids).to_parquet(tmp_path / "ids.parquet")
    pd.read_parquet(tmp_path / "ids.parquet").to_csv(tmp_path / "ids.csv")
    models = {
        train(shared, job(tmp_path, name, task, eval=name, tokenizer="vocab.txt"))["files"][
            "model.safetensors"
        ]["sha256"]
        for name in ("texts.jsonl", "ids.jsonl", "ids.parquet", "ids.csv")
    }
    assert len(models) == 1
    served = assert_python_agrees(shared, tmp_path, ids[:5])
    if kind != "pairs":
        assert assert_python_agrees(shared, tmp_path, rows[:5]) == served


@pytest.mark.parametrize("task", ["text_classification", "causal_lm"])
def test_ids_with_no_tokenizer_keep_their_numbers(shared, tmp_path, task):
    rows = [{"input_ids": r["input_ids"], "label": r["label"]} for r in tokenised(tmp_path, ROWS)]
    train(shared, job(tmp_path, write_lines(tmp_path / "ids.jsonl", rows).name, task))
    new = [rows[0], {"input_ids": [2, 5000, 17, 3]}, {"input_ids": [2, *[7] * 300, 3]}]
    served = assert_python_agrees(shared, tmp_path, new)
    texts = write_lines(tmp_path / "texts.jsonl", ROWS[:1])
    assert "give input_ids" in shared.run("predict", tmp_path / "model", texts, status=2).stderr
    with pytest.raises(rankfold.InputError, match="give input_ids"):
        rankfold.torch.load(tmp_path / "model").predict(ROWS[:1])
    if task == "text_classification":
        assert served[2]["truncated"]
        shared.run("export", tmp_path / "model", "--out", tmp_path / "hf")
        model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "hf")
        shares = model(torch.tensor([rows[0]["input_ids"]])).logits.softmax(1)[0].tolist()
        assert shares == pytest.approx(list(served[0]["probabilities"].values()), abs=1e-4)


def test_texts_beside_their_ids_are_used(shared, tmp_path):
    rows = [row | ids for row, ids in zip(ROWS, tokenised(tmp_path, ROWS), strict=True)]
    plan = shared.json("plan", job(tmp_path, write_lines(tmp_path / "both.jsonl", rows).name))
    assert plan["spec"]["data"]["text_columns"] == ["text"]


@pytest.mark.parametrize(
    ("task", "change", "said"),
    [
        ("text_classification", {"input_ids": [2] * 9 + [99]}, "line 4: has the token id 99"),
        ("text_classification", {"input_ids": [2] * 9 + [-100]}, "line 4: has a token id that"),
        ("text_classification", {"input_ids": [2, 1.5]}, 'line 4: "input_ids" holds "1.5"'),
        ("text_classification", {"attention_mask": [1]}, "differ in length"),
        ("text_classification", {"token_type_ids": [1] + [0] * 9}, "a 0 for each token"),
        ("causal_lm", {"labels": [-100] * 10}, "line 4: has labels that differ"),
    ],
)
def test_ids_that_cannot_be_right_are_refused_by_line(shared, tmp_path, task, change, said):
    rows = tokenised(tmp_path, ROWS)
    rows[3] |= change
    spec = job(tmp_path, write_lines(tmp_path / "a.jsonl", rows).name, task, tokenizer="vocab.txt")
    assert said in shared.run("plan", spec, status=2).stderr


def test_what_would_change_the_meaning_of_ids_is_refused(shared, tmp_path):
    write_lines(tmp_path / "a.jsonl", tokenised(tmp_path, ROWS))
    train(shared, spec := job(tmp_path, "a.jsonl", tokenizer="vocab.txt"))
    shrink = ("shrink", tmp_path / "model", tmp_path / "a.jsonl", "--size=1MB", "--out")
    said = shared.run(*shrink, tmp_path / "small", status=2).stderr
    assert "output.trim" in said and "distillation.augmented_copies" in said
    settings = sets("output.trim=false", "distillation.augmented_copies=0", "training.max_steps=2")
    shared.run(*shrink, tmp_path / "small", *settings)
    other = sets("distillation.teacher=model", "data.tokenizer=")
    assert "another tokenizer" in shared.run("plan", spec, *other, status=2).stderr
    masked = job(tmp_path, "a.jsonl", "masked_lm")
    assert "for the id of the mask" in shared.run("plan", masked, status=2).stderr


def test_a_long_pair_keeps_some_of_both_texts(shared, tmp_path):
    rows = [{"premise": "plot " * 30, "hypothesis": r["text"], "label": r["label"]} for r in ROWS]
    ids = tokenised(tmp_path, rows)
    spec = job(tmp_path, write_lines(tmp_path / "a.jsonl", ids).name, max_length=16)
    train(shared, spec, "data.tokenizer=vocab.txt")
    served = assert_python_agrees(shared, tmp_path, ids[:2])
    assert served[0]["truncated"] and served[0]["probabilities"] != served[1]["probabilities"]


def test_ids_get_no_hold_out_after_a_job_on_texts(shared, tmp_path):
    write_lines(tmp_path / "ids.jsonl", tokenised(tmp_path, ROWS))
    spec = job(tmp_path, write_lines(tmp_path / "a.jsonl", ROWS).name, tokenizer="vocab.txt")
    train(shared, spec)
    again = sets("model={pretrained: model}", "data={train: ids.jsonl}")
    assert "cannot be matched with token ids" in shared.run("plan", spec, *again, status=2).stderr
