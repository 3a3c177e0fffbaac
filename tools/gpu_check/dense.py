"""Dense PyTorch at its best on a GPU: BF16, fused attention and AdamW, and a CUDA Graph."""

import statistics
import time
from typing import Any

import torch
import torch.nn.functional as F

from tools.bench.baselines import Encoder


def dense_twin(shape: dict[str, Any]) -> Encoder:
    width, hidden = shape["width"], shape["hidden"]
    block = [(width, width)] * 4 + [(width, hidden), (hidden, width)]
    matrices = [(shape["vocabulary"], width), *block * shape["blocks"], (width, width)]
    plan = {
        "spec": {"model": shape | {"dropout": 0.1}},
        "data": {"labels": range(3)},
        "layers": [{"rows": rows, "columns": columns} for rows, columns in matrices],
    }
    return Encoder(plan, tensorised=False)


def measure(shape: dict[str, Any], gpu: bool) -> tuple[float, int]:
    """The seconds of a step, and on a GPU the allocator's peak."""
    device = "cuda" if gpu else "cpu"
    if gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    model = dense_twin(shape).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=gpu)
    ids = torch.randint(shape["vocabulary"], (shape["batch"], shape["tokens"]), device=device)
    labels = torch.randint(3, (shape["batch"],), device=device)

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
