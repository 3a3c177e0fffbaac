"""Banking77's models in ONNX Runtime, beside the ones that a user would serve instead."""

import argparse
import csv
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.report import at_least, at_most, run_json, sets, verdict
from tools.bench.shrink import BANKING, MINILM
from tools.bench.workload import link_data
from tools.server import PROGRAMS

BATCH_SIZES = (1, 64)
ROUNDS = 3
# The same body as its publisher has exported it, with no head.
PUBLISHED = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
TUNING = {
    "task": "text_classification",
    "model": {"pretrained": MINILM, "pooling": "mean"},
    "data": {"train": BANKING.train, "eval": BANKING.eval},
    "method": "dense",
}

# Scores all rows in batches of a size that was given before, and returns their logits.
Scorer = Callable[[], Any]


def read_rows(path: str) -> list[list[str]]:
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))[1:]


def rankfold(*arguments: object) -> None:
    run_json(PROGRAMS / "rankfold", *arguments, "--json", "--overwrite")


def make_models(threads: int) -> None:
    """A model that the folder has already is not trained again."""
    Path("tune.json").write_text(json.dumps(TUNING))
    shrink = ("shrink", MINILM, BANKING.train, "--eval", BANKING.eval, "--size=2MB")
    jobs = {"dense": ("run", "tune.json"), "2MB": shrink, "fast": (*shrink, "--speedup=6")}
    for name, job in jobs.items():
        if not Path(name, "result.json").exists():
            rankfold(*job, "--out", name, *sets(f"resources.threads={threads}"))
        rankfold("export", name, "--format=onnx", "--out", f"{name}-onnx")
    exact = sets("output.integer_products=false")
    rankfold("export", "2MB", "--format=onnx", "--out", "2MB-exact", *exact)


def open_session(path: Path, save_folded: Path | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if save_folded:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(save_folded)
    return onnxruntime.InferenceSession(path, options)


def original_graphs() -> dict[str, list[Path]]:
    """Several graphs of MiniLM in each format, of which the first has the tuned weights."""
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    tuned, published, fused = Path("tuned.onnx"), hf_hub_download(*PUBLISHED), Path("fused.onnx")
    open_session(Path("dense-onnx/model.onnx"), save_folded=tuned)
    optimize_model(published, "bert", 12, 384, opt_level=0).save_model_to_file(str(fused))
    graphs = [tuned, Path(published), fused]
    rounded = [Path(f"int8-{graph.name}") for graph in graphs]
    for graph, out in zip(graphs, rounded, strict=True):
        quantize_dynamic(graph, out, extra_options={"DefaultTensorType": 1})
    return {"MiniLM, FP32": graphs, "MiniLM, int8": rounded}


def onnx_scorer(session: Any, folder: str, texts: Sequence[str], size: int) -> Scorer:
    """Its batches are sorted by length, and tokenised beforehand."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    order = np.argsort([len(tokenizer.encode(text)) for text in texts], kind="stable")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    batches = []
    for first in range(0, len(texts), size):
        rows = tokenizer.encode_batch([texts[i] for i in order[first : first + size]])
        batches.append({n: np.array([getattr(r, key) for r in rows]) for n, key in fields.items()})

    def score() -> Any:
        outputs = [session.run(None, batch)[0] for batch in batches]
        # A graph with no head gives vectors, and is only timed.
        return np.concatenate(outputs)[np.argsort(order)] if outputs[0].ndim == 2 else None

    return score


def linear_scorers(texts: Sequence[str]) -> tuple[int, dict[int, Scorer]]:
    """A linear SVM on the TF-IDF of words, with the bytes of its weights in FP32."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    known, labels = zip(*read_rows(BANKING.train), strict=True)
    words = TfidfVectorizer(sublinear_tf=True)
    model = LinearSVC().fit(words.fit_transform(known), labels)
    weights = np.ascontiguousarray(model.coef_.T)

    def scorer(size: int) -> Scorer:
        batches = [words.transform(texts[i : i + size]) for i in range(0, len(texts), size)]
        return lambda: np.concatenate([batch @ weights + model.intercept_ for batch in batches])

    return 4 * weights.size, {size: scorer(size) for size in BATCH_SIZES}


def stored_logits(name: str, texts: Sequence[str]) -> Any:
    import rankfold.torch

    model = rankfold.torch.load(name)
    parts = (model.encode(list(texts[i : i + 64])) for i in range(0, len(texts), 64))
    return np.concatenate([model(**part).logits.detach().numpy() for part in parts])


def check_agreement(name: str, folder: str, texts: Sequence[str], truth: Any) -> bool:
    wanted, session = stored_logits(name, texts), open_session(Path(folder, "model.onnx"))
    gaps = []
    for size in (1, 7, 64, 512):
        logits = onnx_scorer(session, folder, texts, size)()
        gaps.append(100 * np.mean((logits.argmax(1) == truth) * 1.0 - (wanted.argmax(1) == truth)))
        error = logits - wanted
        print(
            f"{folder}, batch {size}: logits differ by {error.std():.2g} (at most "
            f"{np.abs(error).max():.2g}) and spread by {wanted.std():.2g}; "
            f"{np.sum(logits.argmax(1) != wanted.argmax(1))} other labels, {gaps[-1]:+.2f} points"
        )
    sizes = [
        Path(file).stat().st_size for file in (f"{folder}/model.onnx", f"{name}/model.safetensors")
    ]
    small = at_most(1.3, sizes[0] / sizes[1], "model.safetensors")
    return verdict("Within 0.2 points", max(map(abs, gaps)) <= 0.2) and small


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    link_data(folder, arguments.data)
    os.chdir(folder)
    make_models(arguments.threads or len(os.sched_getaffinity(0)))
    texts, labels = zip(*read_rows(BANKING.eval), strict=True)
    truth = np.unique(labels, return_inverse=True)[1]
    own = {"2MB-onnx": "2MB", "2MB-exact": "2MB", "fast-onnx": "fast"}
    met = [check_agreement(name, exported, texts, truth) for exported, name in own.items()]

    graphs = original_graphs() | {name: [Path(name, "model.onnx")] for name in own}
    sizes = {name: paths[0].stat().st_size for name, paths in graphs.items()}
    scorers = [
        (name, size, onnx_scorer(session, name if name in own else "dense-onnx", texts, size))
        for name, paths in graphs.items()
        for session in map(open_session, paths)
        for size in BATCH_SIZES
    ]
    sizes["TF-IDF"], linear = linear_scorers(texts)
    scorers += [("TF-IDF", size, score) for size, score in linear.items()]
    seconds: dict[tuple[str, int], float] = {}
    accuracy: dict[str, float] = {}
    for _ in range(ROUNDS):
        for name, size, score in scorers:
            start = time.perf_counter()
            logits = score()
            taken = time.perf_counter() - start
            seconds[name, size] = min(taken, seconds.get((name, size), taken))
            if logits is not None:
                accuracy[name] = np.mean(logits.argmax(1) == truth)

    print("\n| Model | MB | Accuracy | ms a row, batch 1 | Batch 64 |\n|---|--:|--:|--:|--:|")
    for name, length in sizes.items():
        times = " | ".join(f"{1e3 * seconds[name, size] / len(texts):.3g}" for size in BATCH_SIZES)
        print(f"| {name} | {length / 1e6:.2f} | {accuracy[name]:.2%} | {times} |")
    targets = (("2MB-onnx", "FP32", 3), ("2MB-onnx", "int8", 1), ("fast-onnx", "FP32", 6))
    for name, original, least in targets:
        for size in BATCH_SIZES:
            ratio = seconds[f"MiniLM, {original}", size] / seconds[name, size]
            met.append(at_least(least, ratio, f"{original}'s speed for {name} at batch {size}"))
    return all([*met, verdict("fast-onnx is at least 91% right", accuracy["fast-onnx"] >= 0.91)])
