"""`rankfold export --format onnx`, in ONNX Runtime and in Optimum."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

import rankfold.torch
from tests.support.clicks import write_clicks
from tests.support.environments import with_wheels
from tests.support.harness import predictions, sets, write_spec
from tests.support.hugging_face import MODELS, tiny_model
from tests.support.small_teacher import make_teacher, read_lines, write_lines
from tests.support.task_rows import ROWS, write_job

ENCODERS = [kind for kind in MODELS if "bert" in kind]
BYTES = "--set=data.tokenizer=bytes"
EXACT = "--set=output.integer_products=false"


@pytest.fixture(scope="module")
def desk(tmp_path_factory, shared):
    """Also has `small`, which is the teacher in 80 kB."""
    folder = make_teacher(tmp_path_factory.mktemp("desk"))
    files = (folder / "teacher", folder / "train.jsonl", "--out", folder / "small")
    settings = sets(f"data.eval={folder / 'eval.jsonl'}", "training.max_steps=120")
    shared.run("shrink", *files, "--size=80kB", *settings)
    return folder


def export(service, model, out, *options):
    service.run("export", model, "--format=onnx", "--out", out, *options)
    onnx.checker.check_model(out / "model.onnx", full_check=True)
    # ONNX Runtime would warn of each at every start.
    graph = onnx.load(out / "model.onnx").graph
    assert {own.name for own in graph.initializer} <= {i for node in graph.node for i in node.input}
    return onnxruntime.InferenceSession(out / "model.onnx")


def logits_of(session, batch):
    if "input_ids" in batch:
        batch = {"token_type_ids": np.zeros_like(batch["input_ids"])} | batch
    inputs = {own.name: np.asarray(batch[own.name]) for own in session.get_inputs()}
    return torch.tensor(session.run(["logits"], inputs)[0])


def check_like_pytorch(session, folder, rows):
    model = rankfold.torch.load(folder)
    for part in (rows[:1], rows[1:4], rows[4:24]):
        batch = model.encode(part)
        ours = logits_of(session, batch)
        if model.task == "token_classification":
            ours = ours[batch["answer_mask"].bool()]
        torch.testing.assert_close(ours, model(**batch).logits, atol=1e-4, rtol=1e-4)


def operators_when_loaded(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("loaded.onnx"))
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.mark.parametrize("kind", ENCODERS)
def test_every_family_and_head_gives_transformers_logits(shared, tmp_path, kind):
    model = tiny_model(kind)
    model.save_pretrained(tmp_path / "in")
    session = export(shared, tmp_path / "in", tmp_path / "out", BYTES)
    names = [own.name for own in session.get_inputs()]
    assert ("token_type_ids" in names) == (model.config.model_type == "bert")
    draw, lengths = torch.Generator().manual_seed(2), (5, 61, 30, 1)
    ids = torch.randint(4, 260, (len(lengths), max(lengths)), generator=draw)
    places = torch.arange(max(lengths)).expand_as(ids)
    batch = {
        "input_ids": ids,
        "attention_mask": (places < torch.tensor(lengths)[:, None]).long(),
        "token_type_ids": (places > 2).long(),
    }
    for row, (ours, length) in enumerate(zip(logits_of(session, batch), lengths, strict=True)):
        alone = model(**{name: batch[name][row : row + 1, :length] for name in names}).logits[0]
        torch.testing.assert_close(
            ours[:length] if ours.dim() == 2 else ours, alone, atol=1e-4, rtol=0
        )


PROMPT = "{c++: c, prose: e, python: y}"
SHAPES = {
    "plain factors": ("method.comera.order=1", "model.pooling=mean"),
    "deep trains with padding": ("method.comera.order=3", "model.feed_forward=97"),
    "int4": ("method.comera.order=2", "output.weights=int4", "method.comera.max_rank=5"),
    "bf16": ("output.weights=bf16", "model.architecture=roberta", "data.tokenizer=bytes"),
    "dense int8": ("method=dense", "output.weights=int8", "model.architecture=distilbert"),
    "some dense": ("method.comera.layers=['!*key']", "output.weights=int8"),
    "high ranks": ("method.comera.max_rank=60", "method.comera.target_ratio=1"),
    "empty layers": ("method.comera.min_rank=0", "method.comera.target_ratio=0.05"),
    "modernbert": ("model.architecture=modernbert", "model.attention_window=6"),
    "pairs": ("data.text_columns=text,more",),
    "regression": ("task=text_regression", "data.label_column=size"),
}


@pytest.mark.parametrize("name", [*SHAPES, "prompt"])
def test_every_way_of_storing_a_model_is_exact(shared, desk, tmp_path, name):
    rows = read_lines(desk / "eval.jsonl")
    rows = [
        row | {"more": rows[i // 2]["text"][: i % 20 + 3], "size": 100 + len(row["label"])}
        for i, row in enumerate(rows)
    ]
    write_lines(tmp_path / "rows.jsonl", rows)
    spec = write_spec(
        tmp_path,
        task="text_classification",
        model={"blocks": 2, "width": 48, "feed_forward": 96, "heads": 4},
        data={"train": "rows.jsonl", "text_columns": ["text"]},
        method={"comera": {"max_rank": 6}},
        optimizer={"learning_rate": 0.004},
        training={"max_steps": 40, "batch_size": 16},
    )
    if name == "prompt":
        shared.run("run", spec, BYTES, "--set=task=masked_lm", "--out", tmp_path / "base")
    prompted = ("model={pretrained: base}", "method=comera", "data.prompt=<text>:<mask>.")
    settings = SHAPES.get(name, (*prompted, f"data.label_words={PROMPT}"))
    result = shared.json("run", spec, *sets(*settings), "--out", tmp_path / "model")["result"]
    assert any(0 in ranks for ranks in result["ranks"].values()) == (name == "empty layers")
    session = export(shared, tmp_path / "model", tmp_path / "out", EXACT)
    check_like_pytorch(session, tmp_path / "model", rows)


@pytest.mark.parametrize("task", ["token_classification", "multi_label_classification"])
def test_taggers_and_several_labels(shared, tmp_path, task):
    cores = "--set=method={comera: {max_rank: 6}}"
    shared.run("run", write_job(tmp_path, task, 20), cores, "--out", tmp_path / "m")
    session = export(shared, tmp_path / "m", tmp_path / "out")
    check_like_pytorch(session, tmp_path / "m", ROWS[task](24, 3))


@pytest.mark.parametrize(
    "settings",
    [
        ("output.weights=int8",),
        ("data.table_rows=1009,100003",),
        ("data.numeric_columns=", "data.categorical_columns=shop,user_id,price", "method=dense"),
    ],
)
def test_a_click_model(shared, tmp_path, settings):
    rows = write_clicks(tmp_path / "clicks.csv", 2000, seed=1)
    spec = write_spec(tmp_path, task="click_prediction", data={"train": "clicks.csv"})
    shared.run("run", spec, *sets(*settings), "--out", tmp_path / "model")
    check_like_pytorch(
        export(shared, tmp_path / "model", tmp_path / "out"), tmp_path / "model", rows
    )
    assert (tmp_path / "out" / "preprocessing.json").exists()


def test_a_shrunk_model_stays_small_and_is_fused(shared, desk, tmp_path):
    session = export(shared, desk / "small", tmp_path / "out")
    path = tmp_path / "out" / "model.onnx"
    assert path.stat().st_size <= 1.3 * (desk / "small" / "model.safetensors").stat().st_size
    operators = operators_when_loaded(path)
    assert operators["DynamicQuantizeMatMul"] == 3 * 2 and operators["Gelu"] == 2
    # No weight is widened or merged for each batch, and no head is moved.
    assert not {"Round", "Concat", "MatMulInteger", "Transpose", "Erf"} & operators.keys()

    texts = [row["text"] for row in read_lines(desk / "eval.jsonl")] + ["long " * 200]
    tokenizer = Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json"))
    encoded = tokenizer.encode_batch(texts)
    batch = {
        "input_ids": [own.ids for own in encoded],
        "attention_mask": [own.attention_mask for own in encoded],
        "token_type_ids": [own.type_ids for own in encoded],
    }
    model = rankfold.torch.load(desk / "small")
    wanted = model(**model.encode(texts)).logits
    assert 0 < (logits_of(session, batch) - wanted).std() < 0.01 * wanted.std()


def test_a_row_that_is_too_long_is_cut_as_predict_cuts_it(shared, desk, tmp_path):
    session = export(shared, desk / "small", tmp_path / "out", EXACT)
    model = rankfold.torch.load(desk / "small")
    texts = [
        "import os",
        *("a b c d e f g h "[: 2 * n] + "x " * 56 for n in range(9)),
        "def " * 300,
    ]
    whole = model.tokenizer(texts, padding=True, return_tensors="np")
    assert whole["input_ids"].shape[1] > 300
    wanted = model(**model.encode(texts)).logits
    torch.testing.assert_close(logits_of(session, dict(whole)), wanted, atol=1e-4, rtol=0)


def test_integer_weights_cannot_overflow_a_processor_without_vnni(shared, desk, tmp_path):
    export(shared, desk / "small", tmp_path / "out")
    operators_when_loaded(tmp_path / "out" / "model.onnx")
    graph = onnx.load(tmp_path / "out" / "loaded.onnx").graph
    names = {node.input[1] for node in graph.node if node.op_type == "DynamicQuantizeMatMul"}
    weights = [onnx.numpy_helper.to_array(own) for own in graph.initializer if own.name in names]
    assert len(weights) == 6
    assert max(2 * 255 * np.abs(own.astype(int)).max() for own in weights) < 2**15


OPTIMUM = """import json, sys
from optimum.onnxruntime import pipeline
for task, folder, texts in json.load(sys.stdin):
    answers = pipeline(task, folder)(texts, batch_size=8)
    tagged = task == "token-classification"
    print(json.dumps([[w["word"] for w in a] if tagged else a["label"] for a in answers]))
"""


def test_optimums_pipeline_gives_the_same_labels_from_raw_text(shared, desk, tmp_path):
    shared.run("run", write_job(tmp_path, "token_classification"), "--out", tmp_path / "tagger")
    texts = [row["text"] for row in read_lines(desk / "eval.jsonl")]
    calls = [
        ("text-classification", desk / "small", texts),
        ("text-classification", desk / "teacher", texts),
        ("token-classification", tmp_path / "tagger", ["we met Ada in Oslo today"]),
    ]
    for _, model, _ in calls:
        export(shared, model, tmp_path / f"{model.name}-onnx")
    printed = subprocess.check_output(
        [sys.executable, "-c", OPTIMUM],
        input=json.dumps([(task, f"{tmp_path / m.name}-onnx", own) for task, m, own in calls]),
        env=with_wheels("optimum.txt", tmp_path / "wheels"),
        text=True,
    )
    small, teacher, tagged = map(json.loads, printed.splitlines())
    assert tagged == [["Ada", "Oslo"]]
    for name, labels in (("small", small), ("teacher", teacher)):
        lines = predictions(shared, desk / name, desk / "eval.jsonl")
        for label, line in zip(labels, lines, strict=True):
            # Rounded activations may break a near tie either way.
            assert line["probabilities"][label] > max(line["probabilities"].values()) - 0.02


def test_what_cannot_be_exported_is_refused_by_name(shared, tmp_path):
    def refusal(model, *options, status=2):
        done = shared.run(
            "export", model, BYTES, "--out", tmp_path / "out", *options, status=status
        )
        assert not (tmp_path / "out" / "config.json").exists()
        return done.stdout + done.stderr

    for kind in ("llama", "gpt2", "bert"):
        tiny_model(kind).save_pretrained(tmp_path / kind)
    for kind in ("llama", "gpt2"):
        assert f"causal language model ({kind})" in refusal(tmp_path / kind, "--format=onnx")
    assert "output.integer_products" in refusal(tmp_path / "bert", EXACT)
    path = tmp_path / "bert" / "model.safetensors"
    tensors = load_file(path)
    tensors["classifier.bias"][1] = torch.nan
    for kind in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        save_file({name: own.to(kind) for name, own in tensors.items()}, path)
        assert "classifier.bias is not finite" in refusal(path.parent, "--format=ONNX", status=1)


def test_a_folder_never_mixes_the_two_formats(shared, desk, tmp_path):
    for first, second in (("hf", "onnx"), ("onnx", "hf")):
        words = ("export", desk / "small", "--out", tmp_path / first)
        shared.run(*words, "--format", first)
        assert "--overwrite" in shared.run(*words, "--format", second, status=2).stderr
        shared.run(*words, "--format", second, "--overwrite")
        (weights,) = (tmp_path / first).glob("model.*")
        assert weights.suffix == {"hf": ".safetensors", "onnx": ".onnx"}[second]
