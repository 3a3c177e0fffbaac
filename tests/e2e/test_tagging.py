"""`token_classification`, from CoNLL files to spans."""

import json

import pandas as pd
import pytest
from seqeval.metrics import classification_report, f1_score
from transformers import AutoModelForTokenClassification, AutoTokenizer

import rankfold
from tests.support.harness import predictions, sets
from tests.support.small_teacher import write_lines
from tests.support.task_rows import digest_after, tagged_rows, write_job

TASK = "token_classification"


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, TASK)


@pytest.fixture(scope="module")
def model(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    shared.run("run", write_job(folder, TASK), "--set=data.max_length=24", "--out", folder / "out")
    return folder / "out"


@pytest.mark.parametrize("steps", [6, 20, 150])
def test_its_figures_are_those_of_seqeval(shared, job, steps):
    """After few steps, the tags are often out of order."""
    out = job.parent / "out"
    settings = sets(f"training.max_steps={steps}", "data.max_length=16")
    figures = shared.json("run", job, *settings, "--out", out)["result"]["eval"]
    truths = [row["tags"] for row in tagged_rows(60, 2)]
    guesses = [line["tags"] for line in predictions(shared, out, job.parent / "eval.jsonl")]
    assert figures["entity_f1"] == pytest.approx(f1_score(truths, guesses))
    report = classification_report(truths, guesses, output_dict=True, zero_division=0)
    assert figures["macro_f1"] == pytest.approx(report["macro avg"]["f1-score"])
    for own in figures["classes"]:
        assert own["support"] == report[own["label"]]["support"]
        assert own["f1"] == pytest.approx(report[own["label"]]["f1-score"])
    assert figures["entity_f1"] > 0.95 or steps < 150
    again = shared.json("evaluate", out, job.parent / "eval.jsonl")
    assert again["entity_f1"] == figures["entity_f1"]


def test_a_long_text_gets_spans_with_character_offsets(shared, model, tmp_path):
    text = "we  met Émile du Bois in São Paulo, " * 30
    (tmp_path / "new.txt").write_text(f"{text}\nthe and\n")
    long, plain = predictions(shared, model, tmp_path / "new.txt")
    found = [(one["label"], one["text"]) for one in long["entities"]]
    assert found == [("person", "Émile du Bois"), ("place", "São Paulo")] * 30
    assert all(text[one["start"] : one["end"]] == one["text"] for one in long["entities"])
    assert plain == {"line": 2, "entities": []}
    (loaded,) = rankfold.torch.load(model).predict([text])
    assert loaded["entities"] == [pytest.approx(one, abs=1e-4) for one in long["entities"]]


def test_transformers_and_python_get_the_same_model(shared, model):
    row = next(row for row in tagged_rows(60, 2) if len(row["tokens"]) < 9)
    encoded = AutoTokenizer.from_pretrained(model)(
        row["tokens"], is_split_into_words=True, return_tensors="pt"
    )
    network = AutoModelForTokenClassification.from_pretrained(model)
    firsts = [encoded.word_to_tokens(word).start for word in range(len(row["tokens"]))]
    best = network(**encoded).logits[0, firsts].argmax(1).tolist()
    assert [network.config.id2label[id] for id in best] == row["tags"]

    rows, loaded = tagged_rows(60, 2), rankfold.torch.load(model)
    loss = loaded(**loaded.encode(rows, [row["tags"] for row in rows])).loss.item()
    stored = json.loads((model / "result.json").read_text())["eval"]["loss"]
    assert loss == pytest.approx(stored, abs=1e-4)
    for written in (str, json.dumps, " ".join):
        assert loaded.predict([{"tokens": written(row["tokens"])}])[0]["tags"] == row["tags"]


def as_iob1(tags):
    return [
        tag if before[2:] == tag[2:] else tag.replace("B-", "I-")
        for before, tag in zip(["O", *tags], tags, strict=False)
    ]


def as_bilou(tags):
    return [
        tag if after.startswith("I-") else tag.replace("B-", "U-").replace("I-", "L-")
        for tag, after in zip(tags, [*tags[1:], "O"], strict=True)
    ]


def conll(rows, line, start="", between="\n", scheme=list):
    return between.join(
        start
        + "".join(
            line.format(word=word, tag=tag, number=number) + "\n"
            for number, (word, tag) in enumerate(zip(row["tokens"], scheme(row["tags"])), 1)  # noqa: B905
        )
        for row in rows
    )


def test_every_way_of_writing_the_rows_trains_the_same_model(shared, job):
    rows, folder = tagged_rows(300, 1), job.parent
    texts = {
        "tabs.conll": conll(rows, "{word}\t{tag}", between="\t\n"),
        "2003.txt": "-DOCSTART- -X- -X- O\n\n"
        + conll(rows, "{word} NN I-NP {tag}", scheme=as_iob1),
        "numbered.iob2": conll(rows, "{number}\t{word}\t{tag}\t-\t-", start="# text = a b\n"),
        "first.bio": conll(rows, "{tag}\t{word}", scheme=as_bilou).replace("\n", "\r\n"),
        "nested.tsv": conll(rows, "{number}\t{word}\t{tag}\tO"),
        "offsets.txt": conll(rows, "{word} {number}.5 {number} {tag}"),
        "words.csv": "tokens,tags\n" + conll(rows, '"{word}",{tag}'),
        "header.tsv": "Token\tTag\n" + conll(rows[::-1], "{word}\t{tag}", between="\n\n"),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, newline="")
    table = pd.DataFrame(rows).rename(columns={"tags": "ner_tags"})
    table.to_csv(folder / "pandas.csv")
    table.to_parquet(folder / "rows.parquet")
    clean = digest_after(shared, job, "train.jsonl")
    for name in texts:
        assert digest_after(shared, job, name) == clean, name
    each = table.explode(["tokens", "ner_tags"]).set_axis(["Word", "Tag"], axis=1)
    each.to_csv(folder / "ids.tsv", sep="\t", index_label="sentence_id")
    each.index = [f"Sentence: {id}" for id in each.index]
    each.index = each.index.where(~each.index.duplicated(), "")
    each.to_csv(folder / "kaggle.csv", index_label="Sentence #")
    for name in ("pandas.csv", "rows.parquet", "ids.tsv", "kaggle.csv"):
        assert digest_after(shared, job, name, f"data.eval={name}") == clean, name

    names = ["O", "B-person", "I-person", "B-place", "I-place"]
    numbered = [row | {"tags": list(map(names.index, row["tags"]))} for row in rows]
    write_lines(folder / "ids.jsonl", numbered)
    assert digest_after(shared, job, "ids.jsonl", f"data.labels={','.join(names)}") == clean
    assert shared.json("evaluate", folder / "few", folder / "ids.jsonl")["rows"] == 300
    assert "data.labels" in shared.run("plan", job, "--set=data.train=ids.jsonl", status=2).stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a O\nb B-x\n\nc O\nd\n", "a.conll, line 5: has 1 columns"),
        ("a.conll", "a\nb\n\nc\n", "has no column of tags"),
        ("a.conll", "a B-X\n\nb B-x\n", "differ only in case"),
        ("a.tsv", "id\tbody\n1\twe met\n2\twe left\n3\twe saw\n", "data.text_columns"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}\n', "line 1: has 2 words and 1 tags"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(shared, job, name, content, message):
    (job.parent / name).write_text(content)
    assert message in shared.run("plan", job, f"--set=data.train={name}", status=2).stderr
