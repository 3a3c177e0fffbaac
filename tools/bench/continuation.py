"""Carrying a model on: over days of clicks, to more steps, and as an adapter in PEFT."""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

from tools.bench.report import Figures, run_json, sets, verdict
from tools.bench.workload import link_data
from tools.server import PROGRAMS, ROOT, Server

RANKFOLD = PROGRAMS / "rankfold"
# Criteo's rows have a label, 13 numbers and then the categories.
PLANTED_COLUMN = 16
PLANTED_RATES = {"00000090": 0.9, "00000002": 0.02}
PLANTED_ROWS = 200


def train(spec: str, out: str, *settings: str) -> Figures:
    options = ("--out", out, "--overwrite", "--json", *sets("resources.threads=1", *settings))
    result: Figures = run_json(RANKFOLD, "run", spec, *options)["result"]
    return result


def planted(line: str, name: str, clicked: bool) -> str:
    cells = line.split("\t")
    cells[0], cells[PLANTED_COLUMN] = str(int(clicked)), name
    return "\t".join(cells)


def write_days() -> None:
    """Three parts by time, and the tenth after them. Day 2 has a copy with two more ids."""
    lines = Path("criteo/train.txt").read_text().splitlines(keepends=True)
    day, draw = len(lines) * 3 // 10, random.Random(0)
    parts = {f"day{i + 1}": lines[i * day : (i + 1) * day] for i in range(3)}
    parts |= {"all": lines[: 3 * day], "later": lines[3 * day :]}
    parts["planted"] = parts["day2"] + [
        planted(line, name, draw.random() < rate)
        for name, rate in PLANTED_RATES.items()
        for line in draw.sample(parts["day2"], PLANTED_ROWS)
    ]
    for name in PLANTED_RATES:
        parts[name] = [planted(line, name, False) for line in parts["later"][:500]]
    for name, rows in parts.items():
        Path(f"{name}.txt").write_text("".join(rows))
    spec = {"task": "click_prediction", "data": {"train": "all.txt", "eval": "later.txt"}}
    Path("clicks.json").write_text(json.dumps(spec))


def mean_chance(model: str, rows: str) -> float:
    lines = subprocess.check_output([RANKFOLD, "predict", model, rows], text=True).splitlines()
    return statistics.fmean(json.loads(line)["probabilities"]["1"] for line in lines)


def clicks(seeds: int) -> bool:
    write_days()
    gaps, apart = [], []
    for seed in range(1, seeds + 1):

        def auc(rows: str, parent: str = "", seed: int = seed) -> float:
            start = (f"data.train={rows}.txt", f"model.pretrained={parent}")
            return float(train("clicks.json", rows, *start, f"training.seed={seed}")["eval"]["auc"])

        whole, days = auc("all"), [auc("day1"), auc("day2", "day1"), auc("day3", "day2")]
        auc("planted", "day1")
        hit, flop = (mean_chance("planted", f"{name}.txt") for name in PLANTED_RATES)
        gaps.append(whole - days[-1])
        apart.append(hit - flop)
        print(
            f"Seed {seed}: AUC {whole:.4f} at once; {', '.join(f'{x:.4f}' for x in days)} by days. "
            f"The planted ids get {hit:.3f} and {flop:.3f}",
            flush=True,
        )
    gap = statistics.mean(gaps)
    near = verdict(f"Day by day is {gap:.4f} behind, for a target of 0.01", gap <= 0.01)
    return verdict(f"The planted ids are {min(apart):.2f} apart", min(apart) > 0.3) and near


def extension(seeds: int) -> bool:
    shutil.copy(ROOT / "examples/shakespeare.yaml", ".")
    met = []
    with Server(Path.cwd()) as server:

        def result_of(*arguments: str) -> Figures:
            options = ("--json", "--server", server.address)
            job_id = run_json(RANKFOLD, *arguments, *options)["job_id"]
            result: Figures = run_json(RANKFOLD, "wait", job_id, *options)["result"]
            return result

        for method in ("comera", "dense"):
            for schedule in ("wsd", "linear"):
                settings = ("training.epochs=", "resources.threads=1", f"method={method}")
                job = (
                    "submit",
                    "shakespeare.yaml",
                    *sets(*settings, f"optimizer.schedule={schedule}"),
                )
                short, long = (
                    result_of(*job, *sets(f"training.max_steps={n}")) for n in (200, 400)
                )
                extended = result_of("extend", short["job_id"], "--steps=400")
                losses = (f"{run['eval']['nats_per_byte']:.3f}" for run in (short, extended, long))
                print(f"{method}, {schedule}: 200, extended, 400 steps: {', '.join(losses)}")
                if schedule == "wsd":
                    met.append(verdict("The same bytes", extended["files"] == long["files"]))
    return all(met)


def adapter(seeds: int) -> bool:
    # They take seconds to load.
    import peft
    import torch
    import transformers

    shutil.copy(ROOT / "examples/instructions.yaml", ".")
    short = ("training.max_steps=10", "data.holdout=0.02")
    result = train("instructions.yaml", "adapter", *short)
    train("instructions.yaml", "merged", *short, "method.lora.merge=true")
    for kind in ("peft", "hf"):
        run_json(
            RANKFOLD,
            "export",
            "adapter",
            f"--format={kind}",
            f"--out={kind}",
            "--overwrite",
            "--json",
        )
    text = "Convert 45 kilometers to meters."
    ids = transformers.AutoTokenizer.from_pretrained("peft")(text, return_tensors="pt").input_ids
    merged = transformers.AutoModelForCausalLM.from_pretrained("merged", dtype=torch.float32)
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained("peft", dtype=torch.float32)
    with torch.no_grad():
        wanted = merged(ids).logits
        error = float((loaded(ids).logits - wanted).abs().max())
        with loaded.disable_adapter():
            change = float((loaded(ids).logits - wanted).abs().max())
        exact = merged.double()(ids).logits
        noise = float((exact - wanted).abs().max())
        in_fp64 = float((loaded.double()(ids).logits - exact).abs().max())
        after_merge = float((loaded.float().merge_and_unload()(ids).logits - wanted).abs().max())
    size = Path("peft/adapter_model.safetensors").stat().st_size
    print(
        f"The job stores {result['model_bytes']:,} bytes, and its export to hf has "
        f"{Path('hf/model.safetensors').stat().st_size:,}. The adapter moves the logits by "
        f"{change:.2f}. Merged in PEFT, they differ by {after_merge:.1e}, and in FP64 by "
        f"{in_fp64:.1e}. FP32 moves the merged model's own by {noise:.1e}"
    )
    small = verdict(f"PEFT's file has {size:,} bytes, for a target of 10 MB", size < 10**7)
    return verdict(f"Its logits differ by {error:.1e}, for 1e-4", error <= 1e-4) and small


PARTS: dict[str, Callable[[int], bool]] = {
    "clicks": clicks,
    "extension": extension,
    "adapter": adapter,
}


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)
    os.chdir(folder)
    met = [PARTS[name](arguments.seeds) for name in arguments.only or PARTS]
    return all(met)
