"""Learning from a teacher, and what a result says against its model."""

import json
import random
import shutil

import pytest
import transformers

import rankfold as python_client
from tests.support.harness import sets, write_spec
from tests.support.small_teacher import make_teacher, read_lines, write_lines
from tools.sample_text import documents

SMALL = {"width": 48, "heads": 2, "feed_forward": 96, "blocks": 1}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Also few.jsonl, with two labelled rows of each class."""
    folder = make_teacher(tmp_path_factory.mktemp("desk"))
    rows = read_lines(folder / "train.jsonl")
    labels = sorted({row["label"] for row in rows})
    write_lines(folder / "few.jsonl", [[r for r in rows if r["label"] == k][0] for k in labels] * 2)
    return folder


def student(desk, **changes):
    """From scratch, and with a tokenizer of its own."""
    return {
        "task": "text_classification",
        "model": SMALL,
        "data": {"train": str(desk / "few.jsonl"), "eval": str(desk / "eval.jsonl")},
        "distillation": {
            "teacher": str(desk / "teacher"),
            "unlabelled": str(desk / "train.jsonl"),
            "teacher_epochs": 0,
        },
        "optimizer": {"learning_rate": 0.003},
        "training": {"max_steps": 300, "batch_size": 32},
        "resources": {"threads": 1},
    } | changes


def run(service, folder, spec, *settings):
    arguments = ("--out", folder / "out", "--overwrite", *sets(*settings))
    return service.json("run", write_spec(folder, **spec), *arguments)["result"]


@pytest.mark.parametrize("method", ["comera", "dense", "galore", "lte", "lora", "low_rank_ipa"])
def test_a_student_learns_from_unlabelled_rows(shared, desk, tmp_path, method):
    result = run(shared, tmp_path, student(desk, method=method))
    assert result["eval"]["accuracy"] > result["teacher_eval"]["accuracy"] - 0.1
    assert result["eval"]["accuracy"] > result["baseline_eval"]["accuracy"] + 0.15


def test_augmented_copies_bring_a_student_nearer_to_its_teacher(shared, desk, tmp_path):
    write_lines(tmp_path / "some.jsonl", read_lines(desk / "train.jsonl")[:24])
    spec = student(desk, method="dense")
    spec["distillation"]["unlabelled"] = "some.jsonl"
    spec["data"]["tokenizer"] = str(desk / "teacher" / "vocab.txt")
    plain, augmented = (
        run(shared, tmp_path, spec, f"distillation.augmented_copies={copies}")["eval"]["loss"]
        for copies in (0, 20)
    )
    assert augmented < 0.9 * plain


def test_only_a_model_that_comes_with_a_head_gets_copies_by_default(shared, desk, tmp_path):
    def plan(*settings):
        return shared.json("plan", write_spec(tmp_path, **spec), *sets(*settings))

    spec = student(desk, model={"pretrained": str(desk / "teacher")}, distillation={})
    spec["data"]["train"] = str(desk / "train.jsonl")
    spec["training"] = {"batch_size": 1}
    rows = len(read_lines(desk / "train.jsonl"))
    usual, without = plan(), plan("distillation.augmented_copies=0")
    assert usual["data"]["augmented_rows"] == 2 * rows
    assert usual["teacher"]["total_steps"] == without["teacher"]["total_steps"]
    assert usual["spec"]["training"]["epochs"] < without["spec"]["training"]["epochs"]
    assert without["data"]["train_rows"] == rows

    transformers.AutoModel.from_pretrained(desk / "teacher").save_pretrained(tmp_path / "body")
    shutil.copy(desk / "teacher" / "vocab.txt", tmp_path / "body")
    assert plan("model.pretrained=body")["data"]["train_rows"] == rows
    refused = shared.run(
        "plan", write_spec(tmp_path, **spec), "--set=distillation.augmented_copies=31", status=2
    )
    assert "distillation.augmented_copies: is 31; choose from 0 to 30" in refused.stderr


def test_micro_batches_and_replicas_do_not_change_the_loss(shared, desk, tmp_path):
    spec = student(desk, method="dense", training={"max_steps": 12, "batch_size": 32})
    losses = [
        run(shared, tmp_path, spec, setting)["eval"]["loss"]
        for setting in ("training.seed=1", "training.micro_batch_size=5", "resources.replicas=2")
    ]
    assert losses == pytest.approx([losses[0]] * 3, abs=1e-3)


def test_unlabelled_files_of_any_shape_give_the_same_rows(shared, desk, tmp_path):
    files = {
        "lines.txt": "a b\r\n\r\nc, d\r\n",
        "named.txt": "text\na b\nc d\n",
        "table.csv": "id;Text\n1;a b\n2;\n3;c d\n",
        "other.tsv": "sentence\tlabel\na b\tx\nc d\t\n",
        "rows.jsonl": '{"text": "a b"}\n{"text": "c d"}\n',
    }
    spec = write_spec(tmp_path, **student(desk))
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        plan = shared.json("plan", spec, f"--set=distillation.unlabelled={name}")
        assert plan["data"]["unlabelled_rows"] == 2, name
    (tmp_path / "none.csv").write_text("text\n")
    refused = shared.run("plan", spec, "--set=distillation.unlabelled=none.csv", status=2)
    assert "none.csv" in refused.stderr
    (tmp_path / "titled.csv").write_text("Last week\ntext\na b\n")
    refused = shared.run("plan", spec, "--set=distillation.unlabelled=titled.csv", status=2)
    assert '"Last week" (if that is a title, remove it' in refused.stderr


def test_python_sends_a_teacher_and_an_unlabelled_table(shared, desk, tmp_path):
    import pandas as pd

    spec = student(desk, training={"max_steps": 2})
    spec["distillation"]["unlabelled"] = pd.DataFrame({"text": ["a b", "c d", "e"]})
    with python_client.Client(shared.address) as client:
        plan = client.plan(spec)
    assert plan.data.unlabelled_rows == 3
    assert plan.teacher.size.parameters > plan.size.parameters


def test_a_regression_model_follows_a_job(shared, desk, tmp_path):
    for name in ("train.jsonl", "eval.jsonl"):
        rows = read_lines(desk / name)
        labels = sorted({row["label"] for row in rows})
        scored = [row | {"label": 500 + 20.5 * labels.index(row["label"])} for row in rows]
        write_lines(tmp_path / name, scored)
    write_lines(tmp_path / "few.jsonl", read_lines(tmp_path / "train.jsonl")[:12])
    spec = student(tmp_path, task="text_regression", method="dense")
    teacher = {key: value for key, value in spec.items() if key != "distillation"}
    teacher["data"] = {"train": "train.jsonl", "eval": "eval.jsonl"}
    first = run(shared, tmp_path, teacher)
    teacher_key = f"distillation.teacher=job:{first['job_id']}"
    # A few rows decide the loss, so the student must follow closely.
    closely = ("distillation.augmented_copies=8", "training.max_steps=900")
    result = run(shared, tmp_path, spec, teacher_key, "output.weights=int8", *closely)
    assert result["teacher_eval"]["loss"] == pytest.approx(first["eval"]["loss"], rel=1e-3)
    assert result["eval"]["loss"] < 1.3 * first["eval"]["loss"]
    assert result["eval"]["loss"] < 0.8 * result["baseline_eval"]["loss"]


def test_a_language_model_follows_a_teacher_with_its_tokenizer(shared, tmp_path):
    text = "".join(next(iter(documents().values())))
    for name, part in (("all", text[:150_000]), ("few", text[:3000]), ("eval", text[-8000:])):
        (tmp_path / f"{name}.txt").write_text(part)
    spec = {
        "task": "causal_lm",
        "model": SMALL,
        "data": {"train": "all.txt", "eval": "eval.txt", "tokenizer": "bytes", "max_length": 32},
        "method": "dense",
        "optimizer": {"learning_rate": 0.01},
        "training": {"max_steps": 400},
    }
    teacher = run(shared, tmp_path, spec)
    assert teacher["baseline_eval"]["name"] == "unigram"
    assert teacher["eval"]["loss"] < teacher["baseline_eval"]["loss"] < 4
    alone = run(shared, tmp_path, spec, "data.train=few.txt")
    spec["distillation"] = {"teacher": f"job:{teacher['job_id']}", "label_weight": 0}
    taught = run(shared, tmp_path, spec, "data.train=few.txt")
    assert taught["eval"]["loss"] < alone["eval"]["loss"] - 0.3
    refused = shared.run("plan", tmp_path / "job.json", "--set=data.tokenizer=", status=2)
    assert "needs the same tokenizer" in refused.stderr


def test_the_command_the_result_and_the_report_say_that_a_model_is_useless(shared, desk, tmp_path):
    spec = student(desk, optimizer={"learning_rate": 1e-9}, training={"max_steps": 2})
    spec["data"]["train"] = str(desk / "train.jsonl")
    done = shared.run("run", write_spec(tmp_path, **spec), "--id=poor", "--out", tmp_path / "out")
    result = json.loads((tmp_path / "out" / "result.json").read_text())
    assert result["baseline_eval"]["name"] == "linear"
    assert result["baseline_eval"]["accuracy"] > 0.75
    shared.run("report", "poor", "--out", tmp_path / "poor.html")
    for words in ("does not beat the baseline", "the same answer", "far behind its teacher"):
        assert any(words in warning for warning in result["warnings"])
        assert words in done.stdout and words in (tmp_path / "poor.html").read_text()


def test_a_good_model_gets_no_warning(shared, tmp_path):
    draw = random.Random(1)
    # No linear model of words or of their neighbours can tell which of two comes first.
    rows = []
    for _ in range(2000):
        words, (first, second) = draw.choices("efghij", k=6), draw.sample("ab", 2)
        words.insert(draw.randint(4, 5), second)
        words.insert(draw.randint(1, 2), first)
        rows.append({"text": " ".join(words), "label": first})
    write_lines(tmp_path / "rows.jsonl", rows)
    spec = {
        "task": "text_classification",
        "model": SMALL,
        "data": {"train": "rows.jsonl"},
        "method": "dense",
        "optimizer": {"learning_rate": 0.003},
        "training": {"max_steps": 600, "batch_size": 32},
    }
    result = run(shared, tmp_path, spec)
    assert result["eval"]["accuracy"] > 0.8 and result["baseline_eval"]["accuracy"] < 0.7
    assert "warnings" not in result
