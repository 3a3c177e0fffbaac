"""The real MiniLM, on a task that only what it knew before can solve.

Each evaluation row names a thing that no labelled row does. The words are model-labelled.
"""

import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest

from tests.support.harness import sets, write_spec
from tests.support.small_teacher import write_lines
from tools.server import PROGRAMS, ROOT

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {
    "animal": "dog cat horse cow sheep lion tiger bear wolf fox rabbit monkey elephant deer goat "
    "pig snake whale frog eagle mouse camel squirrel owl",
    "food": "bread cheese rice pasta soup cake pizza salad butter apple banana potato chocolate "
    "sandwich tomato sausage pie cookie cereal steak bacon onion noodles yogurt",
    "country": "france spain italy germany japan china brazil canada egypt india mexico peru kenya "
    "norway poland greece sweden russia portugal vietnam argentina nigeria finland thailand",
    "sport": "football tennis golf cricket rugby hockey baseball boxing swimming cycling skiing "
    "basketball volleyball wrestling rowing soccer surfing archery badminton skating judo fencing "
    "gymnastics softball",
    "job": "doctor teacher lawyer nurse farmer engineer pilot dentist baker soldier banker painter "
    "waiter judge architect carpenter journalist accountant mechanic scientist surgeon professor "
    "secretary librarian",
}
FRAMES = ("{}", "tell me about {}", "I was reading about {} today", "what do you think of {}?")
LABELLED = 14


@pytest.fixture
def folder(tmp_path):
    def rows(part, frames):
        return [
            {"text": frame.format(word), "label": label}
            for label, words in WORDS.items()
            for word in words.split()[part]
            for frame in frames
        ]

    write_lines(tmp_path / "train.jsonl", rows(slice(LABELLED), FRAMES))
    write_lines(tmp_path / "eval.jsonl", rows(slice(LABELLED, None), FRAMES[2:]))
    more = rows(slice(LABELLED, None), (*FRAMES[:2], "more on {}", "{} is in the news"))
    (tmp_path / "more.txt").write_text("".join(row["text"] + "\n" for row in more))
    return tmp_path


def online(service, *arguments):
    environment = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    return json.loads(service.run(*arguments, "--json", env=environment).stdout)["result"]


def test_shrink_keeps_what_the_model_knew(service, folder):
    settings = sets(
        f"distillation.unlabelled={folder / 'more.txt'}",
        "distillation.teacher_epochs=3",
        "training.epochs=12",
        "resources.threads=1",
    )
    files = (folder / "train.jsonl", "--eval", folder / "eval.jsonl", "--out", folder / "out")
    result = online(service, "shrink", MODEL, *files, "--size", "2MB", *settings)
    assert 1.97e6 < result["model_bytes"] <= 2e6
    assert result["spec"]["model"]["pooling"] == "mean"
    assert result["baseline_eval"]["accuracy"] < 0.35
    assert result["teacher_eval"]["accuracy"] > 0.95
    assert result["eval"]["accuracy"] > 0.9
    assert "warnings" not in result
    assert result["peak_memory_bytes"] <= result["estimated_memory_bytes"]


def test_the_defaults_of_run_keep_it_too(service, folder):
    spec = write_spec(
        folder,
        task="text_classification",
        model={"pretrained": MODEL},
        data={"train": "train.jsonl", "eval": "eval.jsonl"},
        training={"epochs": 8},
    )
    result = online(service, "run", spec, "--out", folder / "out")
    assert result["compression_ratio"] > 5
    assert result["eval"]["accuracy"] > 0.75
    assert result["peak_memory_bytes"] <= result["estimated_memory_bytes"]


def test_the_guide_to_serving(service, folder):
    guide = (ROOT / "docs" / "serving.md").read_text()
    pd.read_json(folder / "train.jsonl", lines=True).to_csv(folder / "rows.csv", index=False)
    environment = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    environment |= {"RANKFOLD_SERVER": service.address, "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    for line in re.findall(r"^\$ (.*)", guide, re.M):
        subprocess.run(["bash", "-ec", line], cwd=folder, env=environment, check=True)
    result = json.loads((folder / "model" / "result.json").read_text())
    assert result["estimated_speedup"] >= 6 and result["model_bytes"] <= 2_000_000
    assert (folder / "served" / "model.onnx").stat().st_size <= 1.3 * result["model_bytes"]

    (program,) = re.findall(r"^```python\n(.*?)^```", guide, re.M | re.S)
    program += "print(classify(['tell me about bread', 'a dog', 'is golf fun? ' * 99]))"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    assert printed.splitlines()[-1] == "['food', 'animal', 'sport']"
