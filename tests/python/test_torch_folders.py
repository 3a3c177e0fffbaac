"""rankfold.torch.load against transformers, on folders that it wrote."""

import json

import pytest
import torch
import transformers

import rankfold

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "fair", "film", "it", "was"]
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "vocab_size": 11}
LABELS = {"id2label": {0: "up", 1: "down"}, "label2id": {"up": 0, "down": 1}}
REGRESSION = {"num_labels": 1, "problem_type": "regression"}
PAIR = {"text_columns": ["first", "second"]}
PAIRS = [("good film", "it was bad"), ("fair", "bad")]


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


def logits_of_pairs(model):
    rows = [([2, 5, 8, 3], [9, 10, 6, 3]), ([2, 7, 3], [6, 3])]
    logits = []
    for first, second in rows:
        inputs = {"input_ids": torch.tensor([first + second])}
        if model.config.model_type == "bert":
            inputs["token_type_ids"] = torch.tensor([[0] * len(first) + [1] * len(second)])
        logits.append(model(**inputs).logits)
    return torch.cat(logits).detach()


@pytest.mark.parametrize("sinusoidal", [False, True])
def test_distilbert_classifies_pairs(write, sinusoidal):
    settings = LABELS | {"sinusoidal_pos_embds": sinusoidal}
    model, loaded = write(
        "DistilBertForSequenceClassification", "text_classification", settings, **PAIR
    )
    assert "token_type_ids" not in loaded.encode(PAIRS)
    for line, shares in zip(loaded.predict(PAIRS), logits_of_pairs(model).softmax(1), strict=True):
        expected = dict(zip(("up", "down"), shares.tolist(), strict=True))
        assert line["probabilities"] == pytest.approx(expected, abs=1e-5)


def test_distilbert_fills_in_masks_with_its_embedding(write, tmp_path):
    model, loaded = write("DistilBertForMaskedLM", "masked_lm")
    assert sum(p.numel() for p in loaded.parameters()) == model.num_parameters()
    batch = loaded.encode(["good film it was"])
    (line,) = loaded.predict(["good film it was"])
    assert line["loss"] == pytest.approx(model(**batch).loss.item(), abs=1e-5)
    loaded.save(tmp_path / "saved")
    assert rankfold.torch.load(tmp_path / "saved").predict(["good film it was"]) == [line]


def test_distilbert_answers_a_prompt(write):
    prompt = {"prompt": "<text> it was <mask>", "label_words": {"up": "good", "down": "bad"}}
    model, loaded = write("DistilBertForMaskedLM", "text_classification", LABELS, **prompt)
    logits = model(torch.tensor([[2, 7, 8, 9, 10, 4, 3]])).logits[0, -2, [5, 6]]
    expected = dict(zip(("up", "down"), logits.softmax(0).tolist(), strict=True))
    assert loaded.predict(["fair film"])[0]["probabilities"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", ["Bert", "DistilBert"])
def test_regression_predicts_the_logit_and_trains_on_the_squared_error(write, tmp_path, family):
    name = f"{family}ForSequenceClassification"
    model, loaded = write(name, "text_regression", REGRESSION, **PAIR)
    values = logits_of_pairs(model)[:, 0]
    assert (loaded.task, loaded.labels) == ("text_regression", [])
    assert loaded.predict(PAIRS) == [{"value": pytest.approx(v, abs=1e-5)} for v in values.tolist()]

    batch = loaded.encode(PAIRS, [4, "-1.5"])
    before = loaded(**batch).loss.item()
    assert before == pytest.approx((values - torch.tensor([4, -1.5])).square().mean(), abs=1e-4)
    optimizer = torch.optim.Adam(loaded.parameters(), 1e-3)
    for _ in range(8):
        optimizer.zero_grad()
        loaded(**batch).loss.backward()
        optimizer.step()
    assert loaded(**batch).loss.item() < before
    loaded.save(tmp_path / "tuned")
    assert rankfold.torch.load(tmp_path / "tuned").predict(PAIRS) == loaded.predict(PAIRS)
    assert loaded.bfloat16().encode(PAIRS, [1001, 0])["labels"].tolist() == [1001, 0]


@pytest.mark.parametrize("labels", [[1, "high"], [1, None], [1, float("inf")], [1, [2]], [1]])
def test_regression_needs_a_number_for_each_row(write, labels):
    _, loaded = write("BertForSequenceClassification", "text_regression", REGRESSION, **PAIR)
    with pytest.raises(rankfold.InputError, match="INVALID_DATA"):
        loaded.encode(PAIRS, labels)


def test_a_causal_text_keeps_its_last_token(write):
    _, loaded = write("LlamaForCausalLM", "causal_lm", {"eos_token_id": 3}, max_length=3)
    batch = loaded.encode(["good film it was bad"])
    assert batch["input_ids"].tolist() == [[2, 5, 8, 9, 10, 6]]
    assert batch["labels"].tolist() == [[5, 8, 9, 10, 6, -100]]
    batch = loaded.train().encode(["good film it was bad"])
    assert batch["input_ids"].tolist() == [[2, 5, 8], [9, 10, 6]]
    assert batch["labels"].tolist() == [[5, 8, 9], [10, 6, 3]]
    with pytest.raises(rankfold.InputError, match="makes its own labels"):
        loaded.encode(["good"], ["up"])


def test_an_unknown_task_is_refused(write):
    with pytest.raises(rankfold.InputError, match="newer Rankfold"):
        write("BertForMaskedLM", "translation")
