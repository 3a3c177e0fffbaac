"""llama-60m under each precision and method, beside transformers' model under autocast.

As a program it times the latter: python -m tools.bench.precision FOLDER
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from tools.bench.report import (
    MALLOC_KEEPS,
    MIB,
    Figures,
    at_least,
    at_most,
    has_bf16,
    plan_of,
    print_heading,
    run_module,
)
from tools.bench.step import PEAK, STEP, in_turns
from tools.gpu_check.workloads import Workloads

COLLAGE = "precision=collage_plus"
ONE_ROW = "training.batch_size=1"
JOBS = {
    "`fp32`": ["precision=fp32"],
    "`collage_plus`": [COLLAGE],
    "`collage_plus`, FP8 activations": [COLLAGE, "training.activations=fp8"],
    "`bf16_mixed` at batch 1": ["precision=bf16_mixed", ONE_ROW],
    "`collage_plus` at batch 1": [COLLAGE, ONE_ROW],
    "`low_rank_ipa`": ["method=low_rank_ipa"],
    "`galore`": ["method=galore"],
    "CoMERA in `fp32`, with the output layer": [
        "precision=fp32",
        "method={comera: {layers: ['*'], target_ratio: 1}}",
    ],
}


def time_autocast(folder: Path) -> Figures:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    plan = json.loads((folder / "plan.json").read_text())
    spec, words = plan["spec"], plan["data"]["vocabulary_size"]
    shape, batch = spec["model"], spec["training"]["batch_size"]
    torch.set_num_threads(spec["resources"]["threads"])
    config = LlamaConfig(
        vocab_size=words,
        hidden_size=shape["width"],
        intermediate_size=shape["feed_forward"],
        num_hidden_layers=shape["blocks"],
        num_attention_heads=shape["heads"],
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    ids = torch.randint(words, (batch, plan["data"]["batch_tokens"] // batch))
    seconds = []
    for _ in range(spec["training"]["max_steps"]):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return {STEP: statistics.median(seconds[2:]), "parameters": model.num_parameters()}


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    spec = Workloads(folder, full_size=True).llama("fp32")
    spec["training"] |= {"batch_size": 16, "max_steps": arguments.steps}
    spec["resources"] = {"threads": arguments.threads, "device": "cpu"}
    file = folder / "spec.json"
    file.write_text(json.dumps(spec))
    plan = plan_of(file)
    (folder / "plan.json").write_text(json.dumps(plan))
    results = in_turns(file, *JOBS.values())
    print_heading(f"llama-60m, {plan['data']['batch_tokens']:,} tokens a batch", plan["spec"])
    print("| | Step | Peak memory |\n|---|--:|--:|")
    for name, own in zip(JOBS, results, strict=True):
        print(f"| {name} | {own[STEP]:.3f} s | {own[PEAK] / MIB:,.0f} MiB |")
    print()
    fp32, collage, fp8, mixed_row, collage_row, ipa, galore, comera = results
    # The weights, gradients and moments.
    state = 12 * collage["parameters"]
    met = [
        at_least(1.7 if has_bf16() else 0.9, fp32[STEP] / collage[STEP], "`fp32`'s speed"),
        at_most(0.7, collage[PEAK] / fp32[PEAK], "`fp32`'s memory"),
        at_most(0.85, collage_row[PEAK] / mixed_row[PEAK], "`bf16_mixed`'s memory at batch 1"),
        at_most(0.7, (fp8[PEAK] - state) / (collage[PEAK] - state), "the activations in FP8"),
        at_least(1.2, fp32[STEP] / ipa[STEP], "dense training's speed under `low_rank_ipa`"),
        at_most(1, galore[PEAK] / fp32[PEAK], "dense training's memory under GaLore"),
        at_least(4, fp32[STEP] / comera[STEP], "dense training's speed under CoMERA"),
    ]
    if has_bf16():
        other = run_module("precision", folder, environment=MALLOC_KEEPS)
        if other["parameters"] != fp32["parameters"]:
            sys.exit("the baseline does not have the size of Rankfold's model")
        print(f"transformers under autocast: {other[STEP]:.3f} s")
        met.append(at_least(1, other[STEP] / collage[STEP], "its speed"))
    return all(met)


if __name__ == "__main__":
    print(json.dumps(time_autocast(Path(sys.argv[1]))))
