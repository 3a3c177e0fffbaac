"""A table gives the same job by every route."""

import multiprocessing

import datasets
import pandas as pd
import pytest

import rankfold
from tests.support.reviews import reviews, write_table


@pytest.fixture(scope="module")
def client(shared):
    with rankfold.Client(shared.address) as one:
        yield one


def plan(client, train, task="text_classification"):
    return client.plan({"task": task, "data": {"train": train}})


def test_parquet_keeps_class_names_and_unlabelled_rows(client, tmp_path):
    names = datasets.ClassLabel(names=["bad", "good"])
    rows = datasets.Dataset.from_list(reviews(100, [0, 1, 0, 1, -1])).cast_column("label", names)
    rows.to_parquet(tmp_path / "a.parquet")
    for route in (rows, tmp_path / "a.parquet", rows.data.table):
        data = plan(client, route).data
        assert (data.labels, data.skipped_rows) == (["bad", "good"], 20)


def test_shards_are_joined_and_splits_are_not(client, tmp_path):
    rows = reviews(90)
    for index in range(3):
        pd.DataFrame(rows[index::3]).to_parquet(tmp_path / f"train-{index}.parquet")
    files = sorted(tmp_path.iterdir())
    whole = plan(client, rows).data
    for route in (tmp_path, tmp_path / "train-*", files):
        assert plan(client, route).data == whole
    files[0].rename(tmp_path / "test-0.parquet")
    with pytest.raises(rankfold.InputError, match="several splits"):
        plan(client, tmp_path)
    (both := tmp_path / "train-and-test").mkdir()
    for name in ("train.csv", "test.csv"):
        write_table(both / name, rows)
    with pytest.raises(rankfold.InputError, match="several splits"):
        plan(client, both / "*.csv")
    csv = write_table(tmp_path / "a.csv", rows[::3])
    assert plan(client, [csv, *files[1:]]).data == whole


def test_types_and_a_named_index_are_honoured(client, tmp_path):
    numbers = range(200)
    frame = pd.DataFrame(
        {
            "store": pd.Categorical([i % 7 for i in numbers]),
            "zip": [str(10_000 + i % 5) for i in numbers],
            "click": [i % 2 for i in numbers],
        },
        index=pd.Index([i * 1.5 for i in numbers], name="price"),
    )
    frame.to_parquet(tmp_path / "a.parquet")
    for route in (frame, tmp_path / "a.parquet"):
        data = plan(client, route, "click_prediction").spec["data"]
        assert data["numeric_columns"] == ["price"]
        assert data["categorical_columns"] == ["store", "zip"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn(client):
    list(client.jobs())

    def child():
        with pytest.raises(rankfold.InputError, match="spawn"):
            list(client.jobs())

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
