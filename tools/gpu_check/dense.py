"""Dense PyTorch at its best on a GPU: BF16, fused attention and AdamW, and a CUDA Graph.

python -m tools.gpu_check.dense cuda|cpu [--compile] < PLAN prints the figures of that plan's dense
twin. `--compile` adds torch.compile, which takes half a minute.
"""

import json
import statistics
import sys
import time
from typing import Any

import torch
import torch.nn.functional as F

from tools.bench.baselines import Encoder


def measure(plan: dict[str, Any], device: str, compiled: bool) -> tuple[float, int]:
    """The seconds of a step, and on a GPU the allocator's peak."""
    gpu = device == "cuda"
    batch, tokens = plan["spec"]["training"]["batch_size"], plan["spec"]["data"]["max_length"]
    model = Encoder(plan, tensorised=False).to(device)
    if compiled:
        model.compile_blocks()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=gpu)
    ids = torch.randint(plan["data"]["vocabulary_size"], (batch, tokens), device=device)
    labels = torch.randint(len(plan["data"]["labels"]), (batch,), device=device)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            loss = F.cross_entropy(model(ids), labels)
        torch.autograd.backward(loss)
        optimizer.step()

    repeat = step
    if gpu:
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        optimizer.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            step()
        repeat = graph.replay

    rounds = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(20):
            repeat()
        if gpu:
            torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / 20)
    return statistics.median(rounds), torch.cuda.max_memory_allocated() if gpu else 0


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin), sys.argv[1], "--compile" in sys.argv)))
