"""`multi_label_classification`, from the ways of writing labels to the stored threshold."""

import json

import pandas as pd
import pytest
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import rankfold
from tests.support.harness import predictions, sets
from tests.support.small_teacher import write_lines
from tests.support.task_rows import TOPICS, digest_after, topic_rows, write_job

LABELS = sorted(TOPICS)


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, "multi_label_classification")


def flags(rows):
    return [[int(label in row["labels"]) for label in LABELS] for row in rows]


@pytest.mark.parametrize("steps", [30, 300])
def test_every_reader_of_the_model_gives_the_reported_figures(shared, job, steps):
    out, rows = job.parent / "out", topic_rows(60, 2)
    result = shared.json("run", job, f"--set=training.max_steps={steps}", "--out", out)["result"]
    figures, lines = result["eval"], predictions(shared, out, job.parent / "eval.jsonl")
    for kind in ("micro", "macro"):
        expected = f1_score(flags(rows), flags(lines), average=kind)
        assert figures[f"{kind}_f1"] == pytest.approx(expected)
    assert figures["micro_f1"] > 0.95 or steps < 300
    again = shared.json("evaluate", out, job.parent / "eval.jsonl")
    assert (again["micro_f1"], again["threshold"]) == (figures["micro_f1"], figures["threshold"])

    loaded = rankfold.torch.load(out)
    assert [one["labels"] for one in loaded.predict(rows)] == [one["labels"] for one in lines]
    loss = loaded(**loaded.encode(rows, [row["labels"] for row in rows])).loss
    assert loss.item() == pytest.approx(figures["loss"], abs=1e-4)
    network = AutoModelForSequenceClassification.from_pretrained(out)
    assert network.config.problem_type == "multi_label_classification"
    encoded = AutoTokenizer.from_pretrained(out)(rows[0]["text"], return_tensors="pt")
    shares = network(**encoded).logits.sigmoid()[0].tolist()
    assert shares == pytest.approx(list(lines[0]["probabilities"].values()), abs=1e-4)


def test_the_threshold_owes_nothing_to_the_evaluation_rows(shared, job):
    write_lines(job.parent / "all.jsonl", [row | {"labels": LABELS} for row in topic_rows(60, 2)])

    def threshold(name):
        settings = sets("training.max_steps=10", f"data.eval={name}.jsonl")
        shared.run("run", job, *settings, "--out", job.parent / name)
        return json.loads((job.parent / name / "config.json").read_text())["rankfold"]["threshold"]

    assert threshold("eval") == threshold("all") != 0.5
    data = shared.json("plan", job)["data"]
    assert data["train_rows"] + data["selection_rows"] == 300 > data["train_rows"]


def test_every_way_of_writing_the_labels_trains_the_same_model(shared, job):
    rows, folder = topic_rows(300, 1), job.parent
    table = pd.DataFrame(rows)
    table.to_csv(folder / "lists.csv")
    table.to_parquet(folder / "lists.parquet")
    for name, between in (("commas.csv", ", "), ("bars.csv", "|")):
        table.assign(labels=table["labels"].map(between.join)).to_csv(folder / name, index=False)
    for kind in (tuple, set):
        table.assign(labels=table["labels"].map(kind)).to_csv(folder / f"{kind.__name__}.csv")
    columns = pd.DataFrame(flags(rows), columns=LABELS).assign(text=table["text"])
    columns.to_csv(folder / "columns.csv", sep=";", index=False)
    columns.astype(dict.fromkeys(LABELS, bool)).to_parquet(folder / "columns.parquet")
    clean = digest_after(shared, job, "train.jsonl")
    for path in (*folder.glob("*.csv"), *folder.glob("*.parquet")):
        assert digest_after(shared, job, path.name, f"data.eval={path.name}") == clean, path.name


def test_lists_of_0_and_1_are_a_flag_for_each_label(shared, job):
    rows = topic_rows(300, 1)
    hot = [row | {"labels": own} for row, own in zip(rows, flags(rows), strict=True)]
    write_lines(job.parent / "hot.jsonl", hot)
    data = shared.json("plan", job, *sets("data.train=hot.jsonl", "data.eval=hot.jsonl"))["data"]
    assert data["labels"] == ["0", "1", "2", "3"]
    assert all(80 < count < 130 for count in data["label_counts"])
    table = pd.DataFrame(hot)
    table["labels"] = [",".join(map(str, own)) for own in table["labels"]]
    table.to_csv(job.parent / "hot.csv")
    named = ("data.eval=hot.csv", f"data.labels={','.join(LABELS)}")
    assert digest_after(shared, job, "hot.csv", *named) == digest_after(shared, job, "train.jsonl")


def test_an_odd_cell_does_not_hide_its_column(shared, job):
    rows = topic_rows(30, 1)
    table = pd.DataFrame(flags(rows), columns=LABELS, dtype=object)
    table.loc[3, "food"] = "?"
    table.assign(text=[row["text"] for row in rows]).to_csv(job.parent / "a.csv", index=False)
    said = shared.run("plan", job, "--set=data.train=a.csv", status=2).stderr
    assert 'line 5: "food" holds "?"' in said


def test_a_label_that_the_model_lacks_is_refused_with_its_line(shared, job):
    write_lines(job.parent / "eval.jsonl", [*topic_rows(3, 2), {"text": "a", "labels": ["art"]}])
    assert 'line 4: the model has no label "art"' in shared.run("plan", job, status=2).stderr
