"""A file as people have it gives the same rows as a clean one, or a refusal with the cause."""

import json
import shutil

import datasets
import pandas as pd
import pytest

from tests.support.harness import predictions, sets, write_spec
from tests.support.reviews import reviews, write_lines, write_table

TINY = {"width": 32, "feed_forward": 32, "blocks": 1}
# Quotes and commas, which a CSV writer must escape.
ROWS = [row | {"text": row["text"].replace("plot", 'the "plot",')} for row in reviews(120)]


def job(folder, train, task="text_classification", **data):
    model = {} if task == "click_prediction" else TINY
    options = {"model": model, "method": "dense", "training": {"max_steps": 2}}
    return write_spec(folder, task=task, data={"train": train, **data}, **options)


def refusal(service, spec):
    return service.json("plan", spec, status=2)["error"]["message"]


def model_of(service, spec):
    out = spec.parent / "out"
    result = service.json("run", spec, "--out", out, "--overwrite")["result"]
    return result["files"]["model.safetensors"]["sha256"]


def shards(folder, name):
    (folder / "parts").mkdir()
    write_table(folder / "parts" / "train-0.csv", ROWS[:50])
    write_lines(folder / "parts" / "train-1.jsonl", ROWS[50:])
    (folder / "parts" / "_SUCCESS").touch()
    return name


def text_file(folder, name, text):
    (folder / name).write_text(text)
    return name


def written(folder, name, write):
    write(folder / name)
    return name


def mixed_case(row, index):
    return {key.upper() if index % 4 == 3 else key: value for key, value in row.items()}


FORMS = {
    "array": lambda f: text_file(f, "a.json", json.dumps(ROWS)),
    "indented": lambda f: text_file(f, "a.json", json.dumps(ROWS, indent=2)),
    **{
        f"pandas {o}": lambda f, o=o: text_file(f, "a.json", pd.DataFrame(ROWS).to_json(orient=o))
        for o in ("columns", "split", "index", "table")
    },
    "pandas tsv": lambda f: text_file(f, "a.tsv", pd.DataFrame(ROWS).to_csv(sep="\t")),
    "glue tsv": lambda f: text_file(
        f, "a.tsv", "text\tlabel\n" + "".join(f"{r['text']}\t{r['label']}\n" for r in ROWS)
    ),
    "fasttext": lambda f: text_file(
        f, "a.txt", "".join(f"__label__{r['label']} {r['text']}\n" for r in ROWS)
    ),
    "keys": lambda f: write_lines(f / "a.jsonl", map(mixed_case, ROWS, range(len(ROWS)))).name,
    "parquet": lambda f: written(f, "a.data", pd.DataFrame(ROWS).to_parquet),
    "feather": lambda f: written(f, "a.feather", pd.DataFrame(ROWS).to_feather),
    "saved data set": lambda f: written(f, "saved", datasets.Dataset.from_list(ROWS).save_to_disk),
    "partitions": lambda f: written(
        f, "parts", lambda path: pd.DataFrame(ROWS).to_parquet(path, partition_cols=["label"])
    ),
    "folder": lambda f: shards(f, "parts"),
    "pattern": lambda f: shards(f, "parts/train-*"),
    "list": lambda f: shards(f, ["parts/train-0.csv", "parts/train-1.jsonl"]),
}


@pytest.fixture(scope="module")
def clean_model(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    spec = job(folder, write_table(folder / "clean.csv", ROWS).name)
    assert not shared.json("plan", spec).get("warnings")
    return model_of(shared, spec)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_rows_gives_the_same_model(shared, clean_model, tmp_path, form):
    assert model_of(shared, job(tmp_path, FORMS[form](tmp_path))) == clean_model


def test_splits_are_never_pooled(shared, tmp_path):
    shards(tmp_path, "parts")
    shutil.copy(tmp_path / "parts" / "train-0.csv", tmp_path / "parts" / "test-0.csv")
    for name in ("parts", "parts/*.csv", f"{tmp_path}/parts/*.csv"):
        done = shared.run("plan", job(tmp_path, name).name, status=2, cwd=tmp_path)
        assert "several splits" in done.stderr


@pytest.mark.parametrize(
    ("labels", "remedy"),
    [
        (["a", "b", "NA"], "data.missing_labels"),
        (["-1", "0", "1"], "data.missing_labels"),
        (["pos", "Pos", "neg"], "spell each class one way"),
        (["joy", "fear", "joy,fear"], "multi_label_classification"),
        (["[1]", "[2, 3]"], "multi_label_classification"),
        (["0", "0.4", "2.6", "5"], "text_regression"),
    ],
)
def test_a_doubtful_label_is_refused_until_the_classes_are_listed(shared, tmp_path, labels, remedy):
    write_table(tmp_path / "a.csv", reviews(150, labels))
    message = refusal(shared, job(tmp_path, "a.csv"))
    assert "a.csv, line" in message and remedy in message
    plan = shared.json("plan", job(tmp_path, "a.csv", labels=labels))
    assert len(plan["data"]["labels"]) == len(labels)


@pytest.mark.parametrize(
    ("labels", "data", "classes"),
    [
        (["-1", "1"], {}, ["-1", "1"]),
        (["-1", "0", "1", "2", "3"], {}, ["0", "1", "2", "3"]),
        (["a", "b", "a", "b", "NA"], {"missing_labels": ["NA"]}, ["a", "b"]),
        (["+", "-"], {}, ["+", "-"]),
    ],
)
def test_rows_with_no_label_make_no_class(shared, tmp_path, labels, data, classes):
    write_table(tmp_path / "a.csv", reviews(150, labels))
    assert shared.json("plan", job(tmp_path, "a.csv", **data))["data"]["labels"] == classes


def test_columns_are_taken_only_where_there_is_no_doubt(shared, tmp_path):
    def planned(**columns):
        other = reviews(120, seed=2)
        rows = [
            {name: (a | {"more": b["text"]})[source] for name, source in columns.items()}
            for a, b in zip(ROWS, other, strict=True)
        ]
        return job(tmp_path, write_table(tmp_path / "a.csv", rows).name)

    message = refusal(shared, planned(text="text", category="label", target="label"))
    assert "data.label_column" in message and '"category"' in message and '"target"' in message
    assert "data.text_columns" in refusal(shared, planned(a="text", b="more", c="text", y="label"))
    for columns, texts in [
        ({"title": "text", "description": "more"}, ["title", "description"]),
        ({"code": "label", "complaint": "text"}, ["complaint"]),
        ({"text": "text", "label_text": "label"}, ["text"]),
    ]:
        data = shared.json("plan", planned(**columns, label="label"))["spec"]["data"]
        assert data["text_columns"] == texts


def test_dates_and_names_beside_a_text_are_no_prose(shared, tmp_path):
    rows = [
        row
        | {"at": f"Mon Apr 06 22:{i // 2:02}:{i % 60:02} PDT 2009", "by": "王小" + chr(0x4E00 + i)}
        for i, row in enumerate(ROWS)
    ]
    plan = shared.json("plan", job(tmp_path, write_table(tmp_path / "a.csv", rows).name))
    assert plan["spec"]["data"]["text_columns"] == ["text"]


def test_a_cell_of_two_lines_is_no_stray_quote(shared, tmp_path):
    letters = [{"text": text, "label": "bad"} for text in ("Hi Jo,\nno", "No\nnot for 1,000")]
    spec = job(tmp_path, write_table(tmp_path / "a.csv", reviews(40) + letters).name)
    data = shared.json("plan", spec)["data"]
    assert data["train_rows"] + data["eval_rows"] == 42


def test_a_single_column_does_not_lose_its_first_row(shared, tmp_path):
    name = text_file(tmp_path, "a.csv", "".join(row["text"] + "\n" for row in reviews(50)))
    assert "data.column_names" in refusal(shared, job(tmp_path, name, "masked_lm"))
    data = shared.json("plan", job(tmp_path, name, "masked_lm", column_names=["text"]))["data"]
    assert data["train_rows"] + data["eval_rows"] == 50


def test_a_stray_quote_does_not_join_rows(shared, tmp_path):
    lines = [f"{row['text']},{row['label']}\n" for row in reviews(50)]
    lines[9], lines[12] = '"' + lines[9], lines[12].replace(",", '",')
    spec = job(tmp_path, text_file(tmp_path, "a.csv", "text,label\n" + "".join(lines)))
    assert "line 11" in refusal(shared, spec) and "data.quoting" in refusal(shared, spec)
    data = shared.json("plan", spec, "--set=data.quoting=none")["data"]
    assert data["train_rows"] + data["eval_rows"] == 50


def test_a_number_with_two_readings_needs_the_decimal_mark(shared, tmp_path):
    write_table(tmp_path / "a.csv", reviews(50, ["12,5", "2.400"]), delimiter=";")
    assert "data.decimal" in refusal(shared, job(tmp_path, "a.csv", "text_regression"))
    plan = shared.json("plan", job(tmp_path, "a.csv", "text_regression", decimal="comma"))
    assert plan["data"]["label_mean"] == pytest.approx(1206.25, rel=0.1)


def test_an_evaluation_with_one_class_is_refused(shared, tmp_path):
    write_table(tmp_path / "a.csv", ROWS)
    write_table(tmp_path / "b.csv", reviews(9, ["good"], seed=3))
    assert "would mean nothing" in refusal(shared, job(tmp_path, "a.csv", eval="b.csv"))


def test_a_click_model_learns_from_times_and_holds_no_address(shared, tmp_path):
    rows = [
        {
            "time": 1_700_000_000 + 600 * i,
            "zip": f"0{2100 + i % 7}",
            "mail": f"user{i % 11}@example.com",
            "click": int(i >= 1500),
        }
        for i in range(2000)
    ]
    spec = job(tmp_path, write_table(tmp_path / "a.csv", rows).name, "click_prediction")
    run = ("run", spec, "--out", tmp_path / "out", "--set=training.max_steps=100")
    result = shared.json(*run)["result"]
    assert result["spec"]["data"]["categorical_columns"] == ["zip", "mail"]
    assert result["eval"]["auc"] > 0.95
    assert result["eval"]["calibration"] == pytest.approx(1, abs=0.15)
    assert not any(b"@example" in file.read_bytes() for file in (tmp_path / "out").iterdir())


def test_a_built_vocabulary_keeps_marks_and_no_secret(shared, tmp_path):
    words = {"bad": "bàn दिन", "good": "bán दान"}
    rows = [
        row | {"text": f"{words[row['label']]} {row['text'].partition(' ')[2]} 4111222233334444"}
        for row in reviews(200)
    ]
    rows[0]["text"] += " zyxwv" * 30
    spec = job(tmp_path, write_table(tmp_path / "a.csv", rows).name)
    settings = sets("training.max_steps=80", "optimizer.learning_rate=0.003")
    result = shared.json("run", spec, "--out", tmp_path / "out", *settings)["result"]
    assert result["eval"]["accuracy"] == 1
    tokens = (tmp_path / "out" / "vocab.txt").read_text().split()
    assert {"bàn", "bán", "दिन", "दान"} <= set(tokens)
    assert not [token for token in tokens if "yx" in token or sum(map(str.isdigit, token)) > 4]


def test_the_length_follows_the_data_and_a_prediction_says_if_it_was_cut(shared, tmp_path):
    rows = reviews(60, ["a", "b", "c"])
    rows[0]["text"] += " film" * 200
    spec = job(tmp_path, write_table(tmp_path / "a.csv", rows).name)
    result = shared.json("run", spec, "--out", tmp_path / "out")["result"]
    assert result["spec"]["data"]["max_length"] > 200 and not result["data_rates"].get("truncated")

    new = write_lines(tmp_path / "new.jsonl", [{"text": "film"}, {"text": "film " * 300}])
    lines = predictions(shared, tmp_path / "out", new)
    assert [line.get("truncated") for line in lines] == [None, True]
    top = json.loads(shared.run("predict", tmp_path / "out", new, "--top=2").stdout.split("\n")[0])
    ranked = sorted(lines[0]["probabilities"].items(), key=lambda item: -item[1])
    assert list(top["probabilities"].items()) == ranked[:2]

    write_lines(new, [{"text": "film"}, {"body": "film"}])
    assert (
        'line 2: has no key "text"' in shared.run("predict", tmp_path / "out", new, status=2).stderr
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epochs=3", 'did you mean "training.epochs"'),
        ("optimizer.learning_rate=2e5", "optimizer.learning_rate"),
        ("method=low_rank_lr", "model.pretrained"),
        ("method={comera: {target_bytes: 2000}}", "cannot be met"),
        ("resources.replicas=256", "resources.replicas"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(shared, spec, setting, message):
    settings = sets("training.batch_size=256", setting)
    assert message in shared.run("plan", spec, *settings, status=2).stderr


def test_a_control_character_in_a_label_does_not_reach_the_terminal(shared, tmp_path):
    rows = write_lines(tmp_path / "a.jsonl", reviews(40, ["a\u202eb", "c\x9bd"]))
    shown = shared.run("run", job(tmp_path, rows.name), "--out", tmp_path / "out")
    predicted = shared.run("predict", tmp_path / "out", rows)
    assert not {"\u202e", "\x9b"} & set(shown.stdout + shown.stderr + predicted.stdout)
    assert json.loads(predicted.stdout.split("\n")[0])["label"] in ("a\u202eb", "c\x9bd")
