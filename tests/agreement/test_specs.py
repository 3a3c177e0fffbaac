"""client/spec_file.cc and rankfold/_spec.py."""

import json

import pytest

import rankfold
from tests.support.harness import sets

HEAD = "task: text_classification\ndata: {train: rows.csv}\n"
LABELLED = HEAD + "labels: {a: zły 東京 😀}\n"
AS_JSON = {"task": "text_classification", "data": {"train": "rows.csv"}}
COMERA = HEAD + "method: {comera: {target_ratio: 0.5, max_rank: 8}}\ntraining: {seed: 5}"


def deadline(text):
    return HEAD + f"scheduling: {{deadline_seconds: {text}}}"


def memory(text):
    return HEAD + f"resources: {{max_memory: {text}}}"


def with_mark(text, encoding):
    return f"\ufeff{text}".encode(encoding)


# A file, and some values of the filled-in spec.
ACCEPTED = {
    "text that looks like something else": (
        HEAD + "labels: {a: no, b: 010, c: 1e3, d: 2001-01-01, e: 'null'}",
        {"labels": {"a": "no", "b": "010", "c": "1e3", "d": "2001-01-01", "e": "null"}},
    ),
    "short forms": (
        "task: text_classification\n"
        "data: {train: rows.csv, text_columns: no, lowercase: no, eval: }\n"
        "method: Dense\noptimizer: {learning_rate: 5e-4}\ntraining: {max_steps: 2e3, seed: 0}\n",
        {
            "data.text_columns": ["no"],
            "data.lowercase": False,
            "method": {"dense": {}},
            "optimizer.learning_rate": 0.0005,
            "training.max_steps": 2000,
            "training.seed": 0,
        },
    ),
    "protobuf's JSON": (
        '{"task": "TASK_TEXT_CLASSIFICATION", "method": {"dense": {}},\n'
        ' "data": {"train": "rows.csv", "textColumns": ["no"], "lowercase": false},\n'
        ' "optimizer": {"learningRate": 0.0005}, "training": {"maxSteps": "2000"}}',
        {"data.text_columns": ["no"], "data.lowercase": False, "training.max_steps": 2000},
    ),
    "an empty section, and one pattern": (
        HEAD + "method:\n  comera:\n    layers: '*.query'\nmodel:",
        {"method.comera.layers": ["*.query"]},
    ),
    "an alias, and an empty document": (
        "---\n" + HEAD + "training: {seed: &n 7, epochs: *n}\n---\n",
        {"training.epochs": 7},
    ),
    "numbers": (
        HEAD + "training: {seed: 010, epochs: +2, batch_size: 0x10, max_steps: ' 30. '}",
        {"training.seed": 10, "training.epochs": 2, "training.batch_size": 16},
    ),
    "a size in powers of two": (memory("1.5GiB"), {"resources.max_memory": 3 << 29}),
    "a size in powers of ten": (memory("1e3 mB"), {"resources.max_memory": 10**9}),
    "hours and minutes": (deadline("1h30m, priority: HIGH"), {"scheduling.priority": "high"}),
    "a size as Kubernetes writes it": (
        HEAD + "resources: {max_memory: 1Gi}",
        {"resources.max_memory": 1 << 30},
    ),
    "days": (deadline("1.5d"), {"scheduling.deadline_seconds": 129600}),
    "days and hours": (deadline("1d12h"), {"scheduling.deadline_seconds": 129600}),
    "parts of a second": (deadline("+1m700ms250us"), {"scheduling.deadline_seconds": 60.70025}),
    "JSON's escapes": (
        json.dumps(AS_JSON | {"labels": {"a": "é😀", "b": "\\ud83d\\ude00"}}),
        {"labels": {"a": "é😀", "b": "\\ud83d\\ude00"}},
    ),
    "JSON with tabs": (json.dumps(AS_JSON, indent="\t"), {"data.train": "rows.csv"}),
    "tabs between tokens": (
        HEAD + "labels:\t{a:\t'x\ty',\tb: z}",
        {"labels": {"a": "x\ty", "b": "z"}},
    ),
    "CRLF": (LABELLED.replace("\n", "\r\n"), {"labels.a": "zły 東京 😀"}),
    **{
        f"a mark of {encoding}": (with_mark(LABELLED, encoding), {"labels.a": "zły 東京 😀"})
        for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    },
}

# A file, and what the error says.
REFUSED = [
    (
        "\ntraining:\n  epoch: 3",
        'job.yaml, line 3, training.epoch: is unknown; did you mean "epochs"?',
    ),
    ("task: classify", 'line 1, task: "classify" is unknown'),
    ("method: prodigy", "method.prodigy: is unknown; choose from "),
    ("training: {epochs: 1.5}", 'training.epochs: is "1.5"; write a whole'),
    ("training: {epochs: 1_000}", "write a whole"),
    ("training: {epochs: ٣}", "write a whole"),
    ("training: {seed: 1e17}", "write a whole"),
    ("training: {epochs: 99999999999}", "far too large"),
    ("training: {epochs: [1]}", "training.epochs: takes a single"),
    ("training: {recompute: on}", "write true or false"),
    ("optimizer: {learning_rate: fast}", "write a number"),
    ("optimizer: {learning_rate: inf}", "write a number"),
    ("optimizer: {learning_rate: 1e999}", "write a number"),
    (memory("3 cups"), "line 3, resources.max_memory: is "),
    (memory("2000000KB"), "one like 512MiB"),
    (deadline("2w"), "or a time like 30m"),
    (deadline("1h2d"), "or a time like 30m"),
    (deadline("1d12"), "or a time like 30m"),
    ("training: 3", "line 1, training: needs keys and values"),
    ("labels: [a]", "line 1, labels: needs keys and values"),
    ("labels: {a: b, a: c}", "twice; keep one"),
    ("labels: {a: }", "has no value"),
    ("training: {learning_rate: 1}", 'did you mean "optimizer.learning_rate"'),
    ("task: text_classification\ntask: x", "line 2, task: is given twice"),
    ("data: {text_columns: a, textColumns: b}", "is given twice"),
    ("training: {<<: {seed: 1}}", "training.<<: is unknown"),
    (
        "method: {comera: {target_ratio: 1, target_bytes: 5}}",
        "target_bytes: cannot go with target_ratio",
    ),
    ("data: {train: a\ntask: b", "line 2: is not valid YAML"),
    ("task: masked_lm\n---\ntask: b", "line 3: starts a second spec"),
    ("sentence,label", "job.yaml, line 1: needs keys"),
    ("[" * 5000, "nested too deeply"),
    ("#" * (65 << 10), "larger than 64.0 KiB"),
    ('{"labels": {"a": "\\ud83d"}}', "job.yaml, line 1"),
    ((HEAD + "labels: {a: zły}").encode("cp1250"), "job.yaml, line 3: is not UTF-8 text"),
    (("# café\n" + HEAD).encode("cp1252"), "job.yaml, line 1: is not UTF-8 text"),
    (HEAD.encode("utf-16-le"), "job.yaml, line 1: is not UTF-8 text"),
    (with_mark(HEAD, "utf-16-le") + b"\x00\xd8a\x00", "job.yaml, line 3: is not UTF-16LE text"),
    (with_mark(HEAD, "utf-16-be") + b"\x00", "job.yaml, line 3: is not UTF-16BE text"),
]

# For COMERA: the command's `--set`, Python's `overrides`, and values of the spec or the error.
OVERRIDES = [
    (
        ["method.comera.target_bytes=900000", "training.seed=", "data.text_columns=no,text"],
        {
            "method.comera.target_bytes": 900_000,
            "training.seed": None,
            "data.text_columns": ["no", "text"],
        },
        {"method.comera.max_rank": 8, "training.seed": 1, "data.text_columns": ["no", "text"]},
    ),
    (["data.train=a: #1=2.csv"], {"data.train": "a: #1=2.csv"}, {"data.train": "a: #1=2.csv"}),
    (
        ["method=dense", "training={epochs: 2}"],
        {"method": "dense", "training": {"epochs": 2}},
        {"method": {"dense": {}}, "training.seed": 1},
    ),
    (["method.lora.rank="], {"method.lora.rank": None}, {"method.comera.max_rank": 8}),
    (["method.lora.rank=4"], {"method.lora.rank": 4}, "cannot go with comera"),
    (["trainig.seed=1"], {"trainig.seed": 1}, 'is unknown; did you mean "training"?'),
    (["labels.a=b"], {"labels.a": "b"}, "is set as a whole"),
]


@pytest.fixture
def path(tmp_path):
    rows = "".join(f"good {i},a{i},up\nbad {i},b{i},down\n" for i in range(20))
    for name in ("rows.csv", "a: #1=2.csv"):
        (tmp_path / name).write_text("text,no,label\n" + rows)
    return tmp_path / "job.yaml"


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_both_accept(shared, client, path, values, settings=(), overrides=None):
    job = shared.json("submit", path, *sets(*settings))
    client.cancel(job["job_id"])
    # Python attaches only if it sends the same spec.
    attached = client.submit(path, job_id=job["job_id"], overrides=overrides)
    assert attached.fingerprint == job["fingerprint"]
    for keys, value in values.items():
        found = job["plan"]["spec"]
        for key in keys.split("."):
            found = found[key]
        assert found == value, keys


def assert_both_refuse(shared, client, path, message, settings=(), overrides=None):
    error = shared.json("plan", path, *sets(*settings), status=2)["error"]
    with pytest.raises(rankfold.InputError) as caught:
        client.plan(path, overrides=overrides)
    assert error["reason"] == caught.value.reason == "INVALID_SPEC"
    assert message in error["message"]
    assert message in caught.value.message.replace("'", '"')


@pytest.mark.parametrize("case", ACCEPTED)
def test_both_read_a_file_alike(shared, client, path, case):
    content, values = ACCEPTED[case]
    assert_both_accept(shared, client, write(path, content), values)


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=lambda value: ascii(value[-24:]))
def test_both_refuse_a_file(shared, client, path, content, message):
    assert_both_refuse(shared, client, write(path, content), message)


@pytest.mark.parametrize(("settings", "overrides", "outcome"), OVERRIDES)
def test_both_override_alike(shared, client, path, settings, overrides, outcome):
    check = assert_both_refuse if isinstance(outcome, str) else assert_both_accept
    check(shared, client, write(path, COMERA), outcome, settings, overrides)
