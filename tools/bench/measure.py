"""Trains one baseline in a process of its own, and prints its figures as JSON.

python -m tools.bench.measure FOLDER dense|paper STEPS
"""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from tools.bench.baselines import GATE_THRESHOLD, Encoder

WARMUP_STEPS = 2


def resident() -> tuple[int, int]:
    """Bytes now and at the peak, less mapped files, as Rankfold's worker counts them."""
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    size = {line[0]: int(line[1]) << 10 for line in lines if line[-1] == "kB"}
    now = size["RssAnon:"]
    return now, max(now, size["VmHWM:"] - size["RssFile:"] - size["RssShmem:"])


def measure(folder: Path, tensorised: bool, steps: int) -> dict[str, float]:
    plan = json.loads((folder / "plan.json").read_text())
    rows = json.loads((folder / "ids.json").read_text())
    ids, labels = torch.tensor(rows["ids"]), torch.tensor(rows["labels"])
    torch.manual_seed(1)
    torch.set_num_threads(plan["spec"]["resources"]["threads"])
    # The first optimizer imports much of PyTorch, which is no part of a job's memory.
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)], fused=True).step()
    idle, _ = resident()

    model = Encoder(plan, tensorised)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0, fused=True)
    gates = model.gates()
    seconds, peak = [], 0
    for _ in range(steps):
        start = time.perf_counter()
        batch = torch.randperm(len(ids))[: plan["spec"]["training"]["batch_size"]]
        loss = F.cross_entropy(model(ids[batch]), labels[batch])
        if gates:
            loss = loss + 0.01 * F.threshold(torch.cat(gates), GATE_THRESHOLD, 0.0).mean()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if not loss.isfinite():
            raise RuntimeError("the baseline diverged, so its time means nothing")
        seconds.append(time.perf_counter() - start)
        peak = max(peak, resident()[1] - idle)
    return {
        "step_seconds": statistics.median(seconds[WARMUP_STEPS:]),
        "peak_memory_bytes": peak,
        "parameters": model.size(),
    }


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2] == "paper", int(sys.argv[3]))))
