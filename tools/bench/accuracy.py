"""The time that CoMERA and dense PyTorch take to reach 80% on SST-2's dev set.

As a program it trains the latter: python -m tools.bench.accuracy FOLDER SEED
"""

import argparse
import csv
import json
import math
import statistics
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

from tools.bench.report import (
    MALLOC_KEEPS,
    Figures,
    at_least,
    plan_of,
    print_heading,
    run_json,
    run_module,
    sets,
)
from tools.bench.workload import link_data
from tools.server import PROGRAMS, ROOT, Server

GOAL = 0.8
EVERY = 100
SEEDS = (1, 2, 3)
GROUPS = 3
# Both sides get the same model and update rule.
LIKE_THE_BASELINE = (
    "model={pooling: first_token, dropout: 0.1}",
    "optimizer.kind=adamw",
    "training.epochs=4",
)


def train_dense(folder: Path, seed: int) -> Figures:
    """With the settings of Rankfold's dense plan. Only the steps are timed."""
    import torch
    from tokenizers import BertWordPieceTokenizer
    from torch.nn.utils.rnn import pad_sequence

    from tools.bench.baselines import Encoder

    plan = json.loads((folder / "plan.json").read_text())
    spec, steps = plan["spec"], plan["total_steps"]
    tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"))

    def read(name: str) -> tuple[list[torch.Tensor], torch.Tensor]:
        with (folder / "sst2" / name).open() as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        encoded = tokenizer.encode_batch([row["sentence"] for row in rows])
        labels = torch.tensor([int(row["label"]) for row in rows])
        return [torch.tensor(row.ids) for row in encoded], labels

    def logits(rows: list[torch.Tensor]) -> torch.Tensor:
        """In groups of like length, which is faster than padding all to the longest."""
        lengths, order = torch.tensor([len(row) for row in rows]).sort()
        ids = pad_sequence([rows[row] for row in order], batch_first=True)
        # One lookup, because each makes a gradient as large as the table.
        groups = zip(
            *(part.chunk(GROUPS) for part in (model.words(ids), ids, lengths)), strict=True
        )
        scores = [
            model.classify(words[:, : own[-1]], some[:, : own[-1]] != 0)
            for words, some, own in groups
        ]
        return torch.cat(scores)[order.argsort()]

    (rows, labels), (dev_rows, dev_labels) = read("train.tsv"), read("dev.tsv")
    torch.manual_seed(seed)
    torch.set_num_threads(spec["resources"]["threads"])
    model = Encoder(plan, tensorised=False)
    rate, warmup = spec["optimizer"]["learning_rate"], spec["optimizer"]["warmup_steps"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0, fused=True)
    batches = (
        batch
        for _ in range(spec["training"]["epochs"])
        for batch in torch.split(torch.randperm(len(rows)), spec["training"]["batch_size"])
    )
    seconds = 0.0
    for step, batch in enumerate(batches, 1):
        start = time.perf_counter()
        share = min(step / warmup, (steps + 1 - step) / (steps - warmup))
        optimizer.param_groups[0]["lr"] = rate * share
        scores = logits([rows[row] for row in batch])
        torch.autograd.backward(torch.nn.functional.cross_entropy(scores, labels[batch]))
        torch.nn.utils.clip_grad_norm_(model.parameters(), spec["optimizer"]["max_gradient_norm"])
        optimizer.step()
        optimizer.zero_grad()
        seconds += time.perf_counter() - start
        if step % EVERY == 0:
            model.eval()
            with torch.no_grad():
                if (logits(dev_rows).argmax(1) == dev_labels).double().mean() >= GOAL:
                    return {"step": step, "seconds": seconds}
            model.train()
    return {"step": steps, "seconds": math.inf}


def train_own(server: Server, spec: Path, settings: list[str]) -> Figures:
    """Timed from the first event of training, with the evaluations."""
    command = [str(PROGRAMS / "rankfold"), f"--server={server.address}"]
    job = run_json(*command, "submit", spec, "--json", *sets(*settings))["job_id"]
    reached: Figures = {"step": 0, "seconds": math.inf}
    with subprocess.Popen([*command, "watch", job, "--json"], stdout=subprocess.PIPE) as watch:
        assert watch.stdout is not None
        times: list[float] = []
        for event in map(json.loads, watch.stdout):
            if times or "stage_change" in event:
                times.append(datetime.fromisoformat(event["time"]).timestamp())
            if event.get("evaluation", {}).get("accuracy", 0) >= GOAL:
                reached = {"step": event["evaluation"]["step"], "seconds": times[-1] - times[0]}
                break
        watch.terminate()
    subprocess.run([*command, "cancel", job], capture_output=True)
    return reached


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)
    spec = folder / "sst2.yaml"
    spec.write_text((ROOT / "examples" / spec.name).read_text())
    settings = [f"resources={json.dumps({'device': 'cpu', 'threads': arguments.threads})}"]
    settings += LIKE_THE_BASELINE
    plan = plan_of(spec, *settings, "method=dense")
    (folder / "plan.json").write_text(json.dumps(plan))
    print_heading(f"sst2.yaml, until {GOAL:.0%} of the dev set is right", plan["spec"])
    settings.append(f"training.eval_every_steps={EVERY}")
    print("| Seed | Dense PyTorch | At step | CoMERA | At step |\n|--:|--:|--:|--:|--:|")
    times = []
    with Server(folder) as server:
        for seed in SEEDS:
            dense = run_module("accuracy", folder, seed, environment=MALLOC_KEEPS)
            own = train_own(server, spec, [*settings, f"training.seed={seed}"])
            cells = (f"{one['seconds']:.1f} s | {one['step']:,}" for one in (dense, own))
            print(f"| {seed} | {' | '.join(cells)} |", flush=True)
            times.append((dense["seconds"], own["seconds"]))
    theirs, ours = map(statistics.median, zip(*times, strict=True))
    return at_least(3, theirs / ours, "sooner, by the medians")


if __name__ == "__main__":
    print(json.dumps(train_dense(Path(sys.argv[1]), int(sys.argv[2]))))
