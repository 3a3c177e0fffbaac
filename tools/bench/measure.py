"""Trains one baseline in a process of its own, and prints its figures as JSON.

python -m tools.bench.measure FOLDER dense|paper MODE STEPS

MODE is `eager` or `compiled`, and may go on with `+bf16` for autocast, and with `+undropped` for no
dropout inside attention, which lets PyTorch fuse that on a CPU.
"""

import ctypes
import gc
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


def restart_peak() -> int:
    """Returns the bytes in use, with none that are free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident()[0]


def measure(folder: Path, tensorised: bool, mode: list[str], steps: int) -> dict[str, float]:
    plan = json.loads((folder / "plan.json").read_text())
    rows = json.loads((folder / "ids.json").read_text())
    ids, labels = torch.tensor(rows["ids"]), torch.tensor(rows["labels"])
    torch.manual_seed(1)
    torch.set_num_threads(plan["spec"]["resources"]["threads"])
    model = Encoder(plan, tensorised)
    if "undropped" in mode:
        model.keep_attention_whole()
    if "compiled" in mode:
        model.compile_blocks()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0, fused=True)
    gates = model.gates()

    def step() -> float:
        start = time.perf_counter()
        batch = torch.randperm(len(ids))[: plan["spec"]["training"]["batch_size"]]
        with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in mode):
            loss = F.cross_entropy(model(ids[batch]), labels[batch])
        if gates:
            loss = loss + 0.01 * F.threshold(torch.cat(gates), GATE_THRESHOLD, 0.0).mean()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if not loss.isfinite():
            raise RuntimeError("the baseline diverged, so its time means nothing")
        return time.perf_counter() - start

    # The first step imports and compiles, which is no part of a job's memory. Of what it leaves,
    # only the weights and their two moments count.
    seconds, peak = [step()], 0
    idle = restart_peak() - 3 * sum(parameter.nbytes for parameter in model.parameters())
    for _ in range(steps - 1):
        seconds.append(step())
        peak = max(peak, resident()[1] - idle)
    return {
        "step_seconds": statistics.median(seconds[WARMUP_STEPS:]),
        "peak_memory_bytes": peak,
        "parameters": model.size(),
    }


if __name__ == "__main__":
    _, where, kind, mode, count = sys.argv
    print(json.dumps(measure(Path(where), kind == "paper", mode.split("+"), int(count))))
