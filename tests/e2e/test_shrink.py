"""`rankfold shrink`, and the rounded and trimmed models that it stores."""

import json
import os
import signal

import pytest
import torch
import transformers
from safetensors import safe_open
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer
from tokenizers.processors import RobertaProcessing

import rankfold.torch
from tests.support.harness import all_of, eventually, predictions, sets, write_spec
from tests.support.harness import rankfold as command
from tests.support.hugging_face import tiny_model
from tests.support.small_teacher import make_teacher, read_lines, write_lines


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return make_teacher(tmp_path_factory.mktemp("desk"))


def arguments(desk, model, size, *settings, train="train.jsonl"):
    usual = sets("resources.threads=1", "training.max_steps=120", *settings)
    return "shrink", model, desk / train, "--size", size, "--eval", desk / "eval.jsonl", *usual


def shrink(service, desk, out, model, size, *settings, **files):
    return service.json(*arguments(desk, model, size, *settings, **files), "--out", out)["result"]


def probabilities(lines):
    return torch.tensor([list(line["probabilities"].values()) for line in lines])


def check_readers_agree(service, desk, folder):
    """Returns what `predict` says."""
    texts = [row["text"] for row in read_lines(desk / "eval.jsonl")]
    lines = predictions(service, folder, desk / "eval.jsonl")
    model = rankfold.torch.load(folder)
    wanted = probabilities(lines)
    torch.testing.assert_close(probabilities(model.predict(texts)), wanted, atol=1e-4, rtol=0)

    export = folder.with_name("export")
    service.run("export", folder, "--out", export)
    dense, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        export, output_loading_info=True
    )
    assert not any(report.values()), report
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    torch.testing.assert_close(dense(**batch).logits.softmax(1), wanted, atol=1e-4, rtol=0)
    return lines


@pytest.mark.parametrize(
    ("weights", "size", "types"),
    [
        ("int8", 80_000, {"I8", "BF16", "F32"}),
        ("int4", 50_000, {"U8", "BF16", "F32"}),
        ("bf16", 130_000, {"BF16", "F32"}),
    ],
)
def test_the_result_describes_the_stored_model(shared, desk, tmp_path, weights, size, types):
    out = tmp_path / "out"
    command = arguments(desk, desk / "teacher", size, f"output.weights={weights}")
    job = shared.json(*command, "--out", out)
    result = job["result"]
    assert 0.95 * size < result["model_bytes"] <= size
    assert result["model_bytes"] == (out / "model.safetensors").stat().st_size
    others = [path for path in out.iterdir() if path.name not in ("result.json", "README.md")]
    assert result["folder_bytes"] == sum(path.stat().st_size for path in others)
    with safe_open(out / "model.safetensors", "pt") as file:
        names = file.keys()
        assert {file.get_slice(name).get_dtype() for name in names} == types

    lines = check_readers_agree(shared, desk, out)
    labels = [str(row["label"]) for row in read_lines(desk / "eval.jsonl")]
    shares = [line["probabilities"][label] for line, label in zip(lines, labels, strict=True)]
    assert result["eval"]["loss"] == pytest.approx(-torch.tensor(shares).log().mean(), abs=1e-4)
    assert result["eval"]["loss"] != result["unrounded_eval"]["loss"]
    assert result["eval"]["accuracy"] > result["teacher_eval"]["accuracy"] - 0.06
    # The head fits, so the teacher takes no step.
    assert result["steps"] == 120
    last = f"job:{job['job_id']}@{job['plan']['total_steps']}"
    assert predictions(shared, last, desk / "eval.jsonl") == lines

    spec = write_spec(
        tmp_path,
        task="text_classification",
        model={"pretrained": "out"},
        data={"train": str(desk / "train.jsonl"), "eval": str(desk / "eval.jsonl")},
        training={"max_steps": 1},
    )
    again = shared.json("run", spec, "--out", tmp_path / "again")["result"]
    assert again["initial_eval"]["loss"] == pytest.approx(result["eval"]["loss"], abs=1e-5)


def save_headless(kind, folder, texts):
    """A random body with a tokenizer of 1,500 tokens, as a sentence-embedding model has them."""
    model = tiny_model(kind).base_model
    model.resize_token_embeddings(1500, mean_resizing=False)
    model.save_pretrained(folder)
    if kind == "roberta":
        tokenizer = ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>"]
        tokenizer.train_from_iterator(texts, 1499, special_tokens=special, show_progress=False)
        tokenizer.add_special_tokens(["<mask>"])
        tokenizer.post_processor = RobertaProcessing(("</s>", 2), ("<s>", 0))
    else:
        learnt = BertWordPieceTokenizer()
        learnt.train_from_iterator(texts, 1500, show_progress=False)
        tokenizer = BertWordPieceTokenizer(learnt.get_vocab())
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_a_headless_model_is_tuned_trimmed_and_pooled_by_its_mean(shared, desk, tmp_path, kind):
    rows = read_lines(desk / "train.jsonl")
    save_headless(kind, tmp_path / "in", [row["text"] for row in rows])
    few = [{"text": row["text"][:20], "label": row["label"]} for row in rows[:60]]
    write_lines(tmp_path / "few.jsonl", few)
    out = tmp_path / "out"
    settings = ("data.vocabulary_size=900", "model.blocks=1", "training.max_steps=10")
    result = shrink(
        shared, desk, out, tmp_path / "in", "40kB", *settings, train=tmp_path / "few.jsonl"
    )
    assert result["steps"] == 10 + 15 * 2
    # The teacher's new head is not evaluated until it is tuned.
    assert all_of("evaluation", shared.events(result["job_id"]))[0]["step"] == 15 * 2
    config = json.loads((out / "config.json").read_text())
    assert config["rankfold"]["pooling"] == "mean"
    assert config["max_position_embeddings"] == (50 if kind == "roberta" else 48)
    assert 900 <= config["vocab_size"] < 910
    check_readers_agree(shared, desk, out)
    again = write_spec(
        tmp_path,
        task="text_classification",
        model={"pretrained": "out"},
        data={"train": "few.jsonl", "eval": str(desk / "eval.jsonl")},
    )
    names = [line.split(" ")[0] for line in shared.run("plan", again).stdout.splitlines()]
    assert "word_embeddings" in names and any(name.startswith("0.attention") for name in names)

    whole, trimmed = (
        Tokenizer.from_file(str(f / "tokenizer.json")) for f in (tmp_path / "in", out)
    )
    assert trimmed.get_vocab_size() == config["vocab_size"]
    for row in few:
        text = row["text"].strip()
        assert trimmed.encode(text).tokens == whole.encode(text).tokens
    unseen = [row["text"] for row in rows[60:] if row["text"].isascii()]
    pieces = [token for text in unseen for token in trimmed.encode(text).tokens]
    assert len(pieces) > sum(len(whole.encode(text)) for text in unseen)
    assert pieces.count("[UNK]") == sum(whole.encode(t).tokens.count("[UNK]") for t in unseen)


def test_a_sentence_embedding_model_keeps_its_first_token(shared, desk, tmp_path):
    save_headless("bert", tmp_path / "in", [r["text"] for r in read_lines(desk / "train.jsonl")])
    (tmp_path / "in" / "1_Pooling").mkdir()
    (tmp_path / "in" / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    printed = command(*arguments(desk, tmp_path / "in", "50kB"), "--print-spec").stdout
    (tmp_path / "spec.json").write_text(printed)
    plan = shared.json("plan", tmp_path / "spec.json")
    assert plan["spec"]["model"]["pooling"] == "first_token"
    assert plan["spec"]["method"]["comera"]["target_bytes"] == 50_000
    assert plan["teacher"]["total_steps"] == plan["total_steps"] - 120

    # What the server filled in can be submitted again.
    (tmp_path / "spec.json").write_text(json.dumps(plan["spec"]))
    again = shared.json("plan", tmp_path / "spec.json")
    assert (again["spec"], again["layers"]) == (plan["spec"], plan["layers"])


@pytest.mark.parametrize("spelling", ["number", "upper", "swapped"])
def test_a_head_is_kept_only_if_it_fits_the_rows(shared, desk, tmp_path, spelling):
    names = list(json.loads((desk / "teacher" / "config.json").read_text())["label2id"])
    rename = {
        "number": names.index,
        "upper": str.upper,
        "swapped": lambda name: names[names.index(name) - 1],
    }[spelling]
    for file in ("train.jsonl", "eval.jsonl"):
        rows = read_lines(desk / file)[:320]
        write_lines(tmp_path / file, [row | {"label": rename(row["label"])} for row in rows])
    result = shrink(shared, tmp_path, tmp_path / "out", desk / "teacher", "80kB")
    assert (result["steps"] > 120) == (spelling == "swapped")
    assert result["teacher_eval"]["accuracy"] > 0.6


@pytest.mark.parametrize(("rows", "epochs"), [(10, 15), (50, 6), (400, 3), (600, 2), (1000, 1)])
def test_a_teacher_is_tuned_for_fewer_epochs_on_more_rows(shared, desk, tmp_path, rows, epochs):
    lines = read_lines(desk / "train.jsonl")
    write_lines(tmp_path / "train.jsonl", [lines[k % len(lines)] for k in range(rows)])
    job = arguments(
        desk, desk / "teacher", "80kB", "training.batch_size=1", train=tmp_path / "train.jsonl"
    )
    (tmp_path / "job.json").write_text(shared.run(*job, "--print-spec").stdout)
    teacher = shared.json("plan", tmp_path / "job.json")["teacher"]
    assert teacher["total_steps"] == rows * epochs


def test_a_kill_in_any_stage_changes_nothing(service, desk, tmp_path):
    (tmp_path / "more.txt").write_text("int main() {\nreturn self.value\n" * 3000)
    settings = (
        "distillation.teacher_epochs=4",
        f"distillation.unlabelled={tmp_path / 'more.txt'}",
        "training.checkpoint_every_steps=40",
        "training.max_steps=300",
    )
    job = arguments(desk, desk / "teacher", "80kB", *settings)
    service.run(*job, "--id", "straight", "--out", tmp_path / "straight")
    stages = [change["stage"] for change in all_of("stage_change", service.events("straight"))]
    assert stages == [
        *("tune_teacher", "run_teacher", "decompose"),
        *("early", "late", "fine_tune", "round"),
    ]

    client = service.spawn(*job, "--id", "killed", "--out", tmp_path / "killed")
    eventually(lambda: any(j["job_id"] == "killed" for j in service.json("list")["jobs"]))
    watcher = service.spawn("watch", "killed", "--json")
    pending = {"run_teacher", "late"}
    for line in watcher.stdout:
        if (stage := json.loads(line).get("stage_change", {}).get("stage")) in pending:
            pending.remove(stage)
            os.kill(service.worker_of("killed"), signal.SIGKILL)
    assert watcher.wait() == 0 and client.wait() == 0
    assert service.json("get", "killed")["attempt"] == 3
    weights = [(tmp_path / n / "model.safetensors").read_bytes() for n in ("straight", "killed")]
    assert weights[0] == weights[1]


def test_bad_requests_name_their_cause(shared, desk, tmp_path):
    def refusal(*words):
        return shared.run(*words, status=2).stderr

    usual = arguments(desk, desk / "teacher", "80kB")
    assert "--out: is required" in refusal(*usual)
    assert "replace the model itself" in refusal(*usual, "--out", desk / "teacher", "--overwrite")
    out = ("--out", tmp_path / "out")
    assert '--size: is "big"' in refusal(*arguments(desk, desk / "teacher", "big"), *out)
    assert "model.blocks" in refusal(*usual, *out, "--set=model.blocks=3")
    assert "distillation.teacher: " in refusal(*usual, *out, "--set=distillation.teacher=job:none")
    assert "cannot be met" in refusal(*arguments(desk, desk / "teacher", "1kB"), *out)


def arithmetic(ranks, blocks):
    """For the teacher's sizes, as the guide to shrinking gives it."""
    sides = {name: 64 + (64 if "attention" in name else 256) for name in ranks if ".layer." in name}
    return sum(ranks[name][0] * sides[name] for name in sides) + blocks * 96 * (6 * 64 + 256)


@pytest.mark.parametrize(
    ("speedup", "settings", "blocks"),
    [
        (1.3, (), 2),
        (2.6, (), 1),
        (1.6, ("model.blocks=2", "method.comera.rank_control=paper"), 2),
    ],
)
def test_a_speedup_holds_along_with_the_size(shared, desk, tmp_path, speedup, settings, blocks):
    words = (*arguments(desk, desk / "teacher", "120kB", *settings), f"--speedup={speedup}")
    result = shared.json(*words, "--out", tmp_path / "out")["result"]
    assert result["target_met"] and result["model_bytes"] <= 120_000
    assert result["spec"]["model"]["blocks"] == blocks
    dense = 2 * (4 * 64 * 64 + 2 * 64 * 256) + arithmetic({}, 2)
    assert result["estimated_speedup"] == pytest.approx(dense / arithmetic(result["ranks"], blocks))
    assert speedup <= result["estimated_speedup"]
    # One of the two budgets is used up.
    assert result["estimated_speedup"] < 1.04 * speedup or result["model_bytes"] > 114_000
    assert result["eval"]["accuracy"] > result["teacher_eval"]["accuracy"] - 0.1


def test_a_speedup_that_cannot_be_had_is_refused(shared, desk, spec, tmp_path):
    words = (*arguments(desk, desk / "teacher", "80kB"), "--out", tmp_path / "out")
    assert "the lowest ranks give 3.5" in shared.run(*words, "--speedup=5", status=2).stderr
    assert "--speedup" in shared.run(*words, "--speedup=0.5", status=2).stderr
    settings = sets("task=causal_lm", "method.comera.target_speedup=2")
    assert "only for an encoder" in shared.run("plan", spec, *settings, status=2).stderr
