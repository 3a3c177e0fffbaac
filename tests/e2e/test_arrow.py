"""Parquet and Arrow files, which the server reads in a process of their own."""

import datetime as dt
import decimal
import random
import uuid
import zoneinfo

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import rankfold
from tests.support.harness import eventually, predictions, write_spec
from tests.support.reviews import reviews

ROWS = pa.Table.from_pylist(reviews(60))


def job(folder, train="a.parquet", task="text_classification", **data):
    return write_spec(folder, task=task, data={"train": train, **data}, training={"max_steps": 1})


def refusal(service, spec):
    return service.json("plan", spec, status=2)["error"]["message"]


def test_every_type_gives_what_it_gives_in_memory(shared, tmp_path):
    def moment(i, zone=None):
        return dt.datetime(2024, 1 + 6 * (i % 2), 1, 8, 0, 0, 1000 * (i % 3), zone)

    kinds = {
        "day": lambda i: dt.date(2024, 1, 1 + i),
        "naive": moment,
        "paris": lambda i: moment(i, zoneinfo.ZoneInfo("Europe/Paris")),
        "offset": lambda i: moment(i, dt.timezone(dt.timedelta(hours=-5))),
        "clock": lambda i: moment(i).time(),
        "flag": lambda i: i % 3 == 0,
        "price": lambda i: decimal.Decimal(i) / 4,
        "key": lambda i: uuid.UUID(int=i << 100),
        "raw": lambda i: f'é"{i}'.encode(),
        "large": lambda i: [1e20, float("nan"), None, -0.5][i % 4],
        "small": lambda i: np.int8(i - 3),
        "half": lambda i: np.float16(i / 8),
        "click": lambda i: i % 2,
    }
    columns = {name: pa.array([kind(i % 6) for i in range(200)]) for name, kind in kinds.items()}
    table = pa.table(columns | {"store": pa.array([7, 8, 9, 7] * 50).dictionary_encode()})
    pyarrow.feather.write_feather(table, tmp_path / "a.feather")
    pq.write_table(table.drop_columns("store"), tmp_path / "a.parquet")

    def model(train):
        spec = {"task": "click_prediction", "data": {"train": train}, "training": {"max_steps": 2}}
        files = client.wait(client.submit(spec).job_id).result.files
        return files["model.safetensors"], files["preprocessing.json"]

    with rankfold.Client(shared.address) as client:
        assert model(tmp_path / "a.feather") == model(table)
        assert model(tmp_path / "a.parquet") == model(table.drop_columns("store"))


def test_a_column_that_is_no_text_is_a_fault_only_if_it_is_used(shared, tmp_path):
    pq.write_table(ROWS.append_column("image", [[b"\xff\xd8"] * 60]), tmp_path / "a.parquet")
    shared.run("run", job(tmp_path), "--out", tmp_path / "model")
    lines = predictions(shared, tmp_path / "model", tmp_path / "a.parquet")
    assert [row["line"] for row in lines] == list(range(1, 61))
    assert 'a.parquet, row 1: "image" holds' in refusal(shared, job(tmp_path, text_columns="image"))


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather])
def test_a_damaged_file_is_read_or_refused_by_name(service, tmp_path, write):
    write(ROWS, tmp_path / "a.data", compression="zstd")
    good, draw = (tmp_path / "a.data").read_bytes(), random.Random(1)
    (tmp_path / "a.data").write_bytes(good[:-20])
    assert "a.data: cannot be read" in refusal(service, job(tmp_path, "a.data"))
    with rankfold.Client(service.address) as client:
        for _ in range(60):
            damaged = bytearray(good)
            damaged[draw.randrange(8, len(good))] = draw.randrange(256)
            (tmp_path / "a.data").write_bytes(damaged)
            try:
                assert client.plan(tmp_path / "job.json").data.train_rows > 0
            except rankfold.InputError as error:
                assert "a.data" in error.message
    eventually(lambda: len(service.workers()) <= 1)


def test_a_file_that_unpacks_without_end_is_refused(shared, tmp_path):
    def write(text, rows):
        column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [text])
        table = pa.table({"text": column, "label": np.arange(rows) % 2 == 0})
        pq.write_table(table, tmp_path / "a.parquet", compression="zstd", store_schema=False)
        return job(tmp_path)

    assert "1,000 times its size" in refusal(shared, write("a" * 50_000, 20_000))
    assert "row 1: is longer than 4 MiB" in refusal(shared, write("a" * 5_000_000, 2))
    assert "needs more than 1 GiB" in refusal(shared, write("a" * 6_000_000, 256))


def test_a_saved_data_set_is_read_without_its_caches(shared, tmp_path):
    datasets.Dataset.from_list(reviews(60)).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row).shuffle()
    assert any((tmp_path / "saved").glob("cache-*"))
    with rankfold.Client(shared.address) as client:
        assert client.plan(spec := job(tmp_path, "saved")).data.train_rows == 54
    assert shared.json("plan", spec)["data"]["train_rows"] == 54


def test_partitions_are_columns_however_their_files_are_named(shared, tmp_path):
    frame = pd.DataFrame(
        {
            "license": ["valid", "invalid"] * 60,
            "store": pd.Categorical([7, 8, 9] * 40),
            "price": np.arange(120.0),
            "click": [0, 0, 1, 1] * 30,
        }
    )
    frame.to_parquet(tmp_path / "rows", partition_cols=["license", "store"])
    # As Spark leaves one.
    frame[["price", "click"]][:0].to_parquet(tmp_path / "rows/license=invalid/store=7/-.parquet")
    (tmp_path / "linked").mkdir()
    for part in (tmp_path / "rows").iterdir():
        (tmp_path / "linked" / part.name).symlink_to(part)
    parts = ["rows/license=valid", "rows/license=invalid"]
    with rankfold.Client(shared.address) as client:
        for name in ("rows", "rows/*/*/*.parquet", parts, f"../{tmp_path.name}/rows", "linked"):
            plan = shared.json("plan", spec := job(tmp_path, name, "click_prediction"))
            assert plan["spec"]["data"]["categorical_columns"] == ["license", "store"]
            assert plan["data"]["train_rows"] == client.plan(spec).data.train_rows == 108


def test_an_index_that_counts_is_a_column_if_it_has_a_name(shared, tmp_path):
    frame = pd.DataFrame({"shop": ["a", "b", "c"] * 40, "click": [0, 1] * 60})
    frame.set_axis(pd.RangeIndex(5, 245, 2, name="day")).to_parquet(tmp_path / "a.parquet")
    plan = shared.json("plan", job(tmp_path, task="click_prediction"))
    assert plan["spec"]["data"]["numeric_columns"] == ["day"]
