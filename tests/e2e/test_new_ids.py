"""A click model that goes on from yesterday's."""

import csv
import json
import random

import pytest

import rankfold
from tests.support.harness import predictions, sets, write_spec

TABLES = {
    "default": [],
    "dense": ["method=dense"],
    "two cores": ["method.comera.order=2"],
    "three cores": ["method.comera.order=3"],
}


def write_day(path, seed, new_ids):
    draw = random.Random(seed)
    rates = {f"old{i}": 0.15 + 0.5 * (i % 2) for i in range(1200)}
    rates |= {f"fresh{i}": 0.4 for i in range(300 if new_ids else 0)}
    ads = [*rates] * 5 + [*new_ids] * 150
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["ad", "shop", "hour", "clicked"])
        for ad in ads:
            clicked = draw.random() < (rates | new_ids if ad in new_ids else rates)[ad]
            writer.writerow([ad, f"s{draw.randrange(5)}", draw.randrange(24), int(clicked)])


@pytest.mark.parametrize("tables", TABLES)
def test_tables_grow_keep_what_they_knew_and_learn_new_ids(shared, tmp_path, tables):
    write_day(tmp_path / "first.csv", 1, {})
    write_day(tmp_path / "second.csv", 2, {"hit": 0.9, "flop": 0.02})
    probes = tmp_path / "probes.csv"
    probes.write_text("ad,shop,hour\n" + "".join(f"{a},s1,9\n" for a in ("hit", "flop", "old7")))
    job = write_spec(tmp_path, task="click_prediction", data={"train": "first.csv"})
    first = shared.json("run", job, *sets(*TABLES[tables]), "--out", tmp_path / "first")["result"]

    def chances(model):
        return [row["probabilities"]["1"] for row in predictions(shared, tmp_path / model, probes)]

    assert chances("first")[0] == chances("first")[1]
    method = "method=dense" if tables == "dense" else "method=comera"
    onward = sets(method, "model.pretrained=first", "data.train=second.csv")
    done = shared.json("run", job, *onward, "--out", tmp_path / "second")
    assert done["plan"]["data"]["new_table_rows"][0] > 300
    assert done["result"].get("ranks") == first.get("ranks")
    assert "decomposition_error" not in done["result"]
    hit, flop, _ = chances("second")
    assert hit - flop > 0.3
    rows = list(csv.DictReader(probes.open()))
    in_python = rankfold.torch.load(tmp_path / "second").predict(rows)
    assert in_python[0]["probabilities"]["1"] == pytest.approx(hit, abs=1e-4)

    known = [
        json.loads((tmp_path / name / "preprocessing.json").read_text())["categorical"][0]["hashes"]
        for name in ("first", "second")
    ]
    assert known[1][: len(known[0])] == known[0]
    # Before its first step, it is the earlier model to the ids that that knew.
    on_first = sets("data.eval=first.csv", "training.max_steps=1")
    start = shared.json("run", job, *onward, *on_first, "--out", tmp_path / "third")["result"]
    earlier = shared.json("evaluate", tmp_path / "first", tmp_path / "first.csv")
    assert start["initial_eval"]["loss"] == pytest.approx(earlier["loss"], abs=1e-3)
