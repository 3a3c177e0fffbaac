"""What the command says about mistakes, and what it leaves alone."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from tokenizers import BertWordPieceTokenizer
from transformers import BertConfig, BertModel

from tests.support.harness import rankfold
from tests.support.hugging_face import tiny_model
from tools.server import ROOT


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--set=training.epoch=1", 'did you mean "epochs"'),
        ("--set=model.heads=5", "model.heads: 5 does not divide model.width (64)"),
        ("--set=data.train=absent.tsv", "data.train: there is no file"),
        ("--set=data.eval=/dev/null", "data.eval: cannot read"),
        ("--set=data.label_column=lable", 'rows.jsonl has no column "lable"; did you mean "label"'),
        ("--set=data.text_columns=" + "x" * 9000, "larger than 8 KiB"),
        ("--id=../escape", 'job_id: "../escape" is not allowed'),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_spec_is_refused_and_makes_no_job(service, spec, argument, message):
    done = service.run("submit", spec, argument, "--json", status=2)
    assert message in done.stderr
    assert message in json.loads(done.stdout)["error"]["message"]
    assert service.json("list")["jobs"] == []


def test_a_bad_last_row_is_found_before_training(service, spec, tmp_path):
    data = tmp_path / "rows.jsonl"
    data.write_text((spec.parent / "rows.jsonl").read_text() + '{"text": "cut sh')
    done = service.run("submit", spec, f"--set=data.train={data}", status=2)
    assert "rows.jsonl, line 1201: is not a JSON object" in done.stderr


def test_a_job_too_large_for_the_machine_is_refused(service, spec):
    sizes = "--set=model={blocks: 128, width: 16384, feed_forward: 65536}"
    refusal = service.json("submit", spec, sizes, "--set=method=dense", status=2)
    assert refusal["error"]["reason"] == "MEMORY_ESTIMATE_EXCEEDS_DEVICE"


def test_usage_mistakes_exit_with_2(service, spec):
    assert "RANKFOLD_SERVER" in rankfold("list", status=2).stderr
    assert "HOST:PORT" in rankfold("list", "--server=localhost", status=2).stderr
    assert (
        "--out" in json.loads(rankfold("run", spec, "--json", status=2).stdout)["error"]["message"]
    )
    assert "absent.yaml" in rankfold("plan", "absent.yaml", status=2).stderr
    rankfold("train", status=2)
    environment = os.environ | {"RANKFOLD_SERVER": service.address}
    for verb in ("get", "watch", "wait", "cancel"):
        assert 'no job "nope"' in rankfold(verb, "nope", status=2, env=environment).stderr


def test_labels_stay_text(service, spec, tmp_path):
    labels = ['\x1b[2J"\\', "a\nb"]
    rows = (json.dumps({"text": f"row {i}", "label": labels[i % 2]}) for i in range(20))
    (tmp_path / "odd.jsonl").write_text("\n".join(rows))
    done = service.run(
        "run", spec, "--out", tmp_path / "model", f"--set=data.train={tmp_path}/odd.jsonl"
    )
    assert "\x1b" not in done.stdout + done.stderr
    config = json.loads((tmp_path / "model" / "config.json").read_text())
    assert list(config["label2id"]) == labels


def test_an_unusable_output_is_refused_before_training(service, spec, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    assert "would be replaced" in service.run("run", spec, "--out", tmp_path, status=2).stderr
    service.run("run", spec, "--out", tmp_path / "config.json" / "model", status=2)
    assert (tmp_path / "config.json").read_text() == "mine"
    assert service.json("list")["jobs"] == []


def test_a_failed_download_leaves_the_earlier_model_whole(service, spec, tmp_path):
    out = tmp_path / "model"
    service.run("run", spec, "--out", out)
    (out / "notes.txt").write_text("mine")
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    service.run("submit", spec, "--id=second", "--set=training.seed=2")
    sha256 = service.json("wait", "second")["result"]["files"]["model.safetensors"]["sha256"]
    stored = service.state / "files" / sha256
    intact = stored.read_bytes()

    stored.write_bytes(intact[:-1])
    assert (
        "SHA-256" in service.run("download", "second", "--out", out, "--overwrite", status=1).stderr
    )
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before

    stored.write_bytes(intact)
    service.run("download", "second", "--out", out, "--overwrite")
    assert (out / "model.safetensors").read_bytes() == intact
    assert (out / "notes.txt").read_text() == "mine"


def test_the_example_and_readme_specs_are_valid(tmp_path):
    specs = [shutil.copy(example, tmp_path) for example in (ROOT / "examples").glob("*.yaml")]
    for page in ("README.md", "docs/spec.md"):
        specs.append(tmp_path / f"{len(specs)}.yaml")
        specs[-1].write_text(re.findall(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.S)[0])
    rows = "".join(f'{{"sentence": "good {i}", "label": {i % 2}}}\n' for i in range(20))
    clicks = "".join(f"{i % 2}" + f"\t{i}" * 39 + "\n" for i in range(20))
    others = {
        "criteo": clicks,
        "wnut17": "".join(f"good O\n{i}th B-rank\n\n" for i in range(20)),
        "goemotions": "".join(f"good {i}\t{i % 2},2\tid\n" for i in range(20)),
        "instructions": "".join(f'{{"prompt": "good {i}", "output": "bad"}}\n' for i in range(20)),
    }
    for spec in specs:
        for name in re.findall(r"(?:train|eval): ([\w./-]+)", Path(spec).read_text()):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(next((others[k] for k in others if k in name), rows))
    words = ["<s>", "<pad>", "</s>", "<mask>", "[UNK]", "[CLS]", "[SEP]", "good", "bad"]
    words += ["great", "terrible"]
    tokenizer = BertWordPieceTokenizer({word: i for i, word in enumerate(words)})
    tokenizer.add_special_tokens(words[:4])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    # A folder of that name comes before the hub.
    bert = tmp_path / "google-bert" / "bert-base-uncased"
    config = BertConfig(vocab_size=len(words), hidden_size=264, intermediate_size=8)
    BertModel(config).save_pretrained(bert)
    tokenizer.save(str(bert / "tokenizer.json"))
    roberta = tmp_path / "FacebookAI" / "roberta-base"
    tiny_model("bert masked").save_pretrained(roberta)
    tokenizer.save(str(roberta / "tokenizer.json"))
    shutil.copytree(roberta, tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    tiny_model("llama").save_pretrained(chat := tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save(str(chat / "tokenizer.json"))
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ngood\nbad\n")
    for spec in specs:
        form = "dense" if "method: dense" in Path(spec).read_text() else "(tt|dense .* [48])"
        layer = rf"^(\d+.attention.q\w*|top.0) .* {form} "
        assert re.search(layer, rankfold("plan", spec).stdout, re.M)
