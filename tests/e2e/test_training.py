"""Whole jobs, through the three real programs."""

import hashlib
import json
import os
import pty
import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.support.dense_model import load_model, load_tokenizer
from tests.support.harness import EXPLODING, command, rankfold, sets
from tools.server import ROOT


def of_kind(events, kind):
    return [event[kind] for event in events if kind in event]


def test_submit_watch_scrape_download_and_recompute(service, spec, tmp_path):
    lines = (spec.parent / "rows.jsonl").read_text().splitlines()
    held_out = [json.loads(line) for line in lines[::33]]
    (tmp_path / "eval.jsonl").write_text("\n".join(lines[::33]))
    (tmp_path / "train.jsonl").write_text("\n".join(set(lines) - set(lines[::33])))
    settings = [
        f"--set=data.train={tmp_path}/train.jsonl",
        f"--set=data.eval={tmp_path}/eval.jsonl",
        "--set=training.max_steps=400",
    ]
    assert service.run("submit", spec, "--id", "first", *settings).stdout == "first\n"

    events = service.events("first")
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    states = [change["state"] for change in of_kind(events, "state_change")]
    assert states == ["pending", "running", "succeeded"]
    stages = [change["stage"] for change in of_kind(events, "stage_change")]
    assert stages == ["early", "late", "fine_tune"]
    ranks = [report["layers"] for report in of_kind(events, "ranks")]
    assert len(ranks) > 2
    for before, after in zip(ranks, ranks[1:], strict=False):
        assert after != before
        assert all(b >= a >= 1 for n in before for b, a in zip(before[n], after[n], strict=True))
    first, *_, last = of_kind(events, "progress")
    assert last["loss"] < first["loss"] / 2
    assert first["remaining_seconds"] > last["remaining_seconds"] > 0, "an evaluation is left"
    assert last["tokens_per_second"] > last["rows_per_second"] > 0
    memory = last["memory"]
    assert memory["weights_bytes"] < 0.8 * first["memory"]["weights_bytes"]
    assert 2 * memory["weights_bytes"] == 2 * memory["gradients_bytes"] == memory["optimizer_bytes"]
    assert memory["peak_bytes"] > memory["activations_bytes"] > 0
    assert service.events("first", "--after", 5) == events[5:]

    out = tmp_path / "model"
    service.run("download", "first", "--out", out)
    result = json.loads((out / "result.json").read_text())
    assert result == service.json("get", "first")["result"]
    assert (result["job_id"], result["state"], result["target_met"]) == ("first", "succeeded", True)
    assert {file.name for file in out.iterdir()} == {*result["files"], "result.json", "README.md"}
    for name, file in result["files"].items():
        assert hashlib.sha256((out / name).read_bytes()).hexdigest() == file["sha256"]
    tensors = load_file(out / "model.safetensors")
    assert sum(tensor.numel() for tensor in tensors.values()) == result["parameters"]
    assert (out / "model.safetensors").stat().st_size == result["model_bytes"]
    assert result["model_bytes"] == last["size"]["model_bytes"]
    assert result["ranks"] == ranks[-1]
    for name, bonds in result["ranks"].items():
        assert [tensors[f"{name}.cores.{k}"].size(-1) for k in range(len(bonds))] == bonds

    model = load_model(out)
    assert model.num_parameters() == result["dense_parameters"]
    assert result["compression_ratio"] == result["dense_parameters"] / result["parameters"]
    texts = [row["text"] for row in held_out]
    inputs = load_tokenizer(out)(texts, truncation=True, padding=True, return_tensors="pt")
    labels = torch.tensor([model.config.label2id[row["label"]] for row in held_out])
    logits = model(**inputs).logits
    assert result["eval"]["rows"] == result["eval_rows"] == 37
    assert result["eval"]["accuracy"] == (logits.argmax(1) == labels).sum().item() / 37 > 0.85
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert result["eval"]["loss"] == pytest.approx(loss, rel=1e-4, abs=1e-6)

    metrics = service.scrape()
    bonds = [rank for layer in result["ranks"].values() for rank in layer]
    expected = {
        "steps": 400,
        "loss": last["loss"],
        "parameters": result["parameters"],
        "dense_parameters": result["dense_parameters"],
        "compression_factor": result["compression_ratio"],
        "tensorised_compression_factor": result["tensorised_compression_ratio"],
        "min_rank": min(bonds),
        "mean_rank": sum(bonds) / len(bonds),
        "max_rank": max(bonds),
        "eval_accuracy_ratio": result["eval"]["accuracy"],
        "memory_peak_bytes": memory["peak_bytes"],
    }
    for name, value in expected.items():
        assert metrics[f'rankfold_job_{name}{{job_id="first"}}'] == pytest.approx(value)
    assert metrics['rankfold_job_phase{job_id="first",phase="fine_tune"}'] == 1
    assert metrics['rankfold_jobs_finished_total{method="comera",outcome="succeeded"}'] == 1
    assert metrics['rankfold_rpcs_total{code="ok",rpc="CreateJob"}'] == 1
    assert metrics['rankfold_queue_wait_seconds_count{priority="normal"}'] == 1
    assert not any("remaining" in series for series in metrics)
    manual = (ROOT / "docs" / "metrics.md").read_text()
    for series in metrics:
        name = re.sub(r"_(bucket|sum|count)$", "", series.split("{")[0])
        assert not name.startswith("rankfold_") or f"`{name}`" in manual


def test_a_sorted_copy_beside_another_job_gives_the_same_model(start, spec, tmp_path):
    service = start("--cpu-slots=2")
    lines = (spec.parent / "rows.jsonl").read_text().splitlines()
    (tmp_path / "sorted.jsonl").write_text("\n".join(sorted(lines)))
    threads = "--set=resources.threads=2"
    service.run("submit", spec, "--id=a", threads)
    service.run("submit", spec, "--id=b", threads, f"--set=data.train={tmp_path}/sorted.jsonl")
    service.run("submit", spec, "--id=c", threads, "--set=training.seed=2")
    a, b, c = (service.json("wait", job)["result"]["files"] for job in "abc")
    assert a == b
    assert a["model.safetensors"] != c["model.safetensors"]


def test_a_dense_job_on_pairs_agrees_with_transformers(spec, tmp_path):
    rows = [json.loads(line) for line in (spec.parent / "rows.jsonl").read_text().splitlines()]
    pairs = [(a["text"], b["text"], b["label"]) for a, b in zip(rows, rows[::-1], strict=True)][::9]
    table = ["premise\thypothesis\tgold_label", *map("\t".join, pairs), "a\tb\t-"]
    (tmp_path / "pairs.tsv").write_text("\n".join(table))
    files = [f"--set=data.{split}={tmp_path}/pairs.tsv" for split in ("train", "eval")]
    out = tmp_path / "model"
    done = rankfold("run", spec, "--out", out, "--set=method=dense", "--json", *files)
    result = json.loads(done.stdout)["result"]
    assert (result["compression_ratio"], result["ranks"], result["skipped_rows"]) == (1, {}, 2)
    assert "tensorised_compression_ratio" not in result
    assert result["spec"]["data"]["text_columns"] == ["premise", "hypothesis"]
    assert "\x1b" not in done.stderr

    model = load_model(out)
    first, second, names = map(list, zip(*pairs, strict=True))
    inputs = load_tokenizer(out)(first, second, truncation=True, padding=True, return_tensors="pt")
    loss = model(
        **inputs, labels=torch.tensor([model.config.label2id[name] for name in names])
    ).loss
    assert result["eval"]["loss"] == pytest.approx(loss.item(), rel=1e-3)


def test_a_size_target_is_met_or_reported_as_missed(service, spec, tmp_path):
    plan = service.json("plan", spec)
    assert service.json("list")["jobs"] == []
    target = plan["size"]["model_bytes"] * 3 // 4
    service.run("run", spec, "--out", tmp_path / "a", f"--set=method.comera.target_bytes={target}")
    assert 0.95 * target < (tmp_path / "a" / "model.safetensors").stat().st_size <= target

    missed = service.run(
        "run", spec, "--out", tmp_path / "b", "--set=method.comera.target_ratio=0.001", status=4
    )
    assert "cannot be met" in missed.stderr
    assert json.loads((tmp_path / "b" / "result.json").read_text())["target_met"] is False


def test_divergence_fails_the_job_with_its_step_and_is_not_retried(service, spec, tmp_path):
    out = tmp_path / "model"
    job = service.json("run", spec, "--out", out, *sets(*EXPLODING), status=1)
    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert job["error"]["reason"] == "NON_FINITE_LOSS"
    assert re.search(r"not finite at step \d+", job["error"]["message"])
    service.run("download", job["job_id"], "--out", out, status=1)
    assert not out.exists()


def test_a_terminal_gets_a_bar_and_ranks(spec, tmp_path):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        command("run", spec, "--out", tmp_path), stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    # Reading fails once the command has closed the terminal.
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # noqa: PTH123
        while True:
            shown += terminal.read(65536)
    assert process.wait() == 0
    assert "█" * 30 + " 100%  step 120/120" in shown.decode()
    assert re.search(r"0\.attention\.query +█*░+( +\d+){3}", shown.decode())


def test_the_demo_leaves_a_model_that_the_example_loads(tmp_path):
    demo = [sys.executable, "-m", "tools.demo", tmp_path, "--set=training.epochs=2"]
    subprocess.run(demo, cwd=ROOT, check=True)
    assert json.loads((tmp_path / "model" / "result.json").read_text())["eval"]["accuracy"] > 0.9
    sentence = "The value of the expression is returned when the function is called again."
    example = [sys.executable, ROOT / "examples" / "predict.py", tmp_path / "model", sentence]
    lines = subprocess.check_output(example, text=True).splitlines()
    assert max(lines).endswith("prose")
