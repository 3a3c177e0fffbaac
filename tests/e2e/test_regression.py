"""`text_regression`, from a file of rows to a model in transformers."""

import json
import random
import statistics

import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.support.harness import predictions, sets, write_spec

WORTH = {"awful": -2, "poor": -1, "fair": 0, "good": 1, "great": 2}


def reviews(count, seed):
    """Prices far from 0 and of a large scale, with many ties."""
    draw = random.Random(seed)
    texts = [draw.choices(list(WORTH), k=3) for _ in range(count)]
    return [(" ".join(words), 50_000 + 1250.5 * sum(map(WORTH.get, words))) for words in texts]


def write_rows(path, rows):
    path.write_text("text,score\n" + "".join(f"{text},{value}\n" for text, value in rows))


@pytest.fixture
def job(tmp_path):
    write_rows(tmp_path / "train.csv", reviews(400, 1))
    write_rows(tmp_path / "eval.csv", reviews(60, 2))
    return write_spec(
        tmp_path,
        task="text_regression",
        model={"blocks": 1, "width": 32, "feed_forward": 64, "dropout": 0},
        data={"train": "train.csv", "eval": "eval.csv"},
        method="dense",
        optimizer={"learning_rate": 0.003},
        training={"max_steps": 150, "batch_size": 32},
    )


@pytest.mark.parametrize("setting", ["precision=fp32", "precision=collage_plus", "method=comera"])
def test_it_learns_and_reports_the_figures_of_the_stored_model(service, job, setting):
    out = job.parent / "out"
    more = ["method.comera.max_rank=6"] if "comera" in setting else []
    figures = service.json("run", job, *sets(setting, *more), "--out", out)["result"]["eval"]
    labels = [value for _, value in reviews(60, 2)]
    values = [line["value"] for line in predictions(service, out, job.parent / "eval.csv")]
    error = statistics.fmean((a - b) ** 2 for a, b in zip(values, labels, strict=True))
    assert "accuracy" not in figures
    assert figures["loss"] == pytest.approx(error, rel=1e-2)
    assert error < 0.05 * statistics.variance(labels)
    assert figures["pearson"] == pytest.approx(statistics.correlation(values, labels), abs=1e-4)
    ranked = statistics.correlation(values, labels, method="ranked")
    assert figures["spearman"] == pytest.approx(ranked, abs=2e-3)


def test_transformers_and_a_later_job_get_the_same_model(service, job):
    out = job.parent / "out"
    printed = service.run("run", job, "--out", out)
    assert "Spearman 0.9" in printed.stdout + printed.stderr
    model = AutoModelForSequenceClassification.from_pretrained(out)
    assert model.config.problem_type == "regression"
    texts = [text for text, _ in reviews(60, 2)]
    logits = model(**AutoTokenizer.from_pretrained(out)(texts, return_tensors="pt")).logits
    values = [line["value"] for line in predictions(service, out, job.parent / "eval.csv")]
    assert values == pytest.approx(logits.flatten().tolist(), rel=1e-5)

    # These labels have another mean and deviation, which must not move the predictions.
    write_rows(job.parent / "more.csv", [("good", 1), ("poor", 7e4)])
    later = write_spec(
        job.parent,
        task="text_regression",
        model={"pretrained": "out"},
        data={"train": "more.csv", "eval": "eval.csv"},
        method="dense",
        training={"max_steps": 1},
    )
    result = service.json("run", later, "--out", job.parent / "later")["result"]
    assert result["spec"]["training"]["batch_size"] == 16
    trained = json.loads((out / "result.json").read_text())["eval"]
    assert result["initial_eval"]["loss"] == pytest.approx(trained["loss"], rel=1e-2)


def test_the_way_of_saving_and_the_order_of_rows_change_nothing(service, job):
    def train(name):
        options = sets("training.max_steps=3", f"data.train={name}")
        done = service.json("run", job, *options, "--out", job.parent / f"{name}-out")
        return done["result"]["files"]["model.safetensors"]

    rows = [f"{str(value).replace('.', ',')};{text}\r\n" for text, value in sorted(reviews(400, 1))]
    saved = "Prix d'été\r\n\r\nScore;Text\r\n" + "".join(rows) + ";\r\n"
    (job.parent / "excel.csv").write_bytes(saved.encode("utf-16"))
    assert train("excel.csv") == train("train.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,score\na,1\nb,high\n", 'line 3: the label "high" is not a plain number'),
        ("text,score\na,1\nb,inf\n", 'line 3: the label "inf"'),
        ('text,score\na,1\nb,"1,234"\n', 'line 3: the comma in "1,234" may separate'),
        (
            "text,score\n" + "a,1\nb,2.5\n" * 9 + "Total,31.5\n",
            "line 20: the last label is the sum",
        ),
        ("text;score\na;900\nb;12.500\n", 'line 3: the point in "12.500" may separate thousands'),
        ("text,score\na,2\nb,2.0\n", "every training row has the label 2"),
    ],
)
def test_a_doubtful_label_is_refused_with_its_line(service, job, content, message):
    (job.parent / "train.csv").write_text(content)
    assert message in service.run("plan", job, status=2).stderr


def test_the_column_settles_a_separator_and_markers_are_missing_labels(service, job):
    def summary(content):
        (job.parent / "train.csv").write_text(content)
        data = service.json("plan", job)["data"]
        return data["label_mean"], data["label_deviation"], data["skipped_rows"]

    clean = summary("text,score\n" + "a,3.867\nb,1.5\n" * 4 + "c,\nd,\n")
    assert clean == (pytest.approx(2.683, abs=2e-3), pytest.approx(1.183, abs=2e-3), 2)
    assert summary("text;score\n" + "a;3,867\nb;1,5\n" * 4 + "c;NA\nd;nan\n") == clean
    assert summary("text;score\n" + "a;3.867\nb;1.5\n" * 4 + "c;#N/A\nd;-\n") == clean
