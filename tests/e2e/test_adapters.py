"""LoRA jobs that store only what they trained, and their exports."""

import json
import shutil

import onnxruntime
import peft
import pytest
import torch
from safetensors.torch import load_file

import rankfold
from tests.support.harness import all_of, eventually, predictions, sets, write_spec
from tests.support.hub import COMMIT, serve_hub
from tests.support.hugging_face import tiny_model
from tests.support.predictions import assert_same_predictions
from tests.support.small_teacher import write_lines

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "fair", "film"]
TASKS = {
    "bert": "text_classification",
    "roberta": "text_classification",
    "distilbert": "text_classification",
    "modernbert first": "text_classification",
    "bert tokens": "token_classification",
    "bert masked": "masked_lm",
    "llama tied": "causal_lm",
    "qwen2": "causal_lm",
    "gpt2": "causal_lm",
}
IDS = torch.arange(5, 40)[None]


def write_job(folder, kind="bert", dtype=torch.float32):
    tiny_model(kind).to(dtype).save_pretrained(folder / "bert")
    data = {"train": "rows.jsonl"}
    if TASKS[kind] == "causal_lm":
        data["tokenizer"] = "bytes"
    else:
        (folder / "bert/vocab.txt").write_text("\n".join(WORDS) + "\n")
    labels = {"good": "a", "bad": "z"} if kind == "bert" else {"good": "0", "bad": "1"}
    rows = [{"text": f"{w} film {i}", "label": k} for i in range(30) for w, k in labels.items()]
    if kind == "bert tokens":
        rows = [{"tokens": row["text"].split(), "tags": ["B-a", "I-a", "O"]} for row in rows]
    write_lines(folder / "rows.jsonl", rows)
    return write_spec(
        folder,
        task=TASKS[kind],
        model={"pretrained": "bert"},
        data=data,
        method={"lora": {"rank": 3, "alpha": 5}},
        optimizer={"learning_rate": 0.01},
        training={"max_steps": 6},
    )


@pytest.mark.parametrize("kind", TASKS)
def test_peft_and_python_give_the_merged_models_logits(shared, tmp_path, kind):
    job, original = write_job(tmp_path, kind), tiny_model(kind)
    result = shared.json("run", job, "--out", tmp_path / "adapter")["result"]
    shared.run("run", job, *sets("method.lora.merge=true"), "--out", tmp_path / "merged")
    size = (tmp_path / "adapter/model.safetensors").stat().st_size
    assert result["model_bytes"] == size < (tmp_path / "bert/model.safetensors").stat().st_size / 4
    merged = type(original).from_pretrained(tmp_path / "merged")(IDS).logits
    assert (merged - original(IDS).logits).abs().max() > 1e-2

    for format in ("peft", "hf"):
        shared.run("export", tmp_path / "adapter", f"--format={format}", "--out", tmp_path / format)
    loaded = peft.PeftModel.from_pretrained(tiny_model(kind), tmp_path / "peft")
    in_python = rankfold.torch.load(tmp_path / "adapter")
    in_python.save(tmp_path / "saved")
    for model in (
        loaded,
        in_python.network,
        *(type(original).from_pretrained(tmp_path / name) for name in ("hf", "saved")),
    ):
        torch.testing.assert_close(model(IDS).logits, merged, atol=1e-4, rtol=0)


def test_an_adapters_job_stores_its_base_once_and_serves_without_the_folder(start, tmp_path):
    service, job, rows = start("--keep-files=1s"), write_job(tmp_path), tmp_path / "rows.jsonl"
    service.run("run", job, *sets("method.lora.merge=true"), "--out", tmp_path / "merged")
    expected = predictions(service, tmp_path / "merged", rows)
    upload = service.json("run", job, "--id=a", "--out", tmp_path / "a")["inputs"]["rows.jsonl"]
    [saved] = all_of("checkpoint", service.events("a"))
    assert saved["file"]["size_bytes"] < (tmp_path / "bert/model.safetensors").stat().st_size / 2
    shutil.move(tmp_path / "bert", tmp_path / "moved")
    eventually(lambda: upload not in service.files())
    assert_same_predictions(predictions(service, "job:a", rows), expected)

    service.run("export", "job:a", "--format=onnx", "--out", tmp_path / "onnx")
    inputs = {"input_ids": IDS, "attention_mask": IDS * 0 + 1, "token_type_ids": IDS * 0}
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    [logits] = session.run(None, {name: ids.numpy() for name, ids in inputs.items()})
    wanted = rankfold.torch.load(tmp_path / "merged").network(IDS).logits
    torch.testing.assert_close(torch.tensor(logits), wanted, atol=1e-4, rtol=0)

    client = rankfold.Client(service.address)
    assert "missing or has changed" in service.run("predict", tmp_path / "a", rows, status=2).stderr
    for call in (rankfold.torch.load, lambda model: client.predict(model, rows)):
        with pytest.raises(rankfold.InputError, match="as `base`"):
            call(tmp_path / "a")
    (tmp_path / "a/base").symlink_to(tmp_path / "moved")
    assert_same_predictions(predictions(service, tmp_path / "a", rows), expected)
    assert_same_predictions(client.predict(tmp_path / "a", rows), expected)
    shutil.copy(tmp_path / "merged/model.safetensors", tmp_path / "moved")
    assert "missing or has changed" in service.run("predict", tmp_path / "a", rows, status=2).stderr


def test_a_base_may_be_on_the_hub_or_a_job_and_an_adapter_may_be_tuned(service, tmp_path):
    job, rows = write_job(tmp_path), tmp_path / "rows.jsonl"
    with serve_hub(tmp_path) as (_, environment):
        from_hub = sets("model.pretrained=acme/tiny")
        done = service.json("run", job, *from_hub, "--out", tmp_path / "a", env=environment)
        shutil.rmtree(tmp_path / "home")
        service.run(
            "export", tmp_path / "a", "--format=peft", "--out", tmp_path / "p", env=environment
        )
        dense = sets("model.pretrained=a", "method=dense")
        tuned = service.json("run", job, *dense, "--id=d", "--out", tmp_path / "d", env=environment)
    config = json.loads((tmp_path / "p/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("acme/tiny", COMMIT)
    before = tuned["result"]["initial_eval"]["loss"]
    assert before == pytest.approx(done["result"]["eval"]["loss"], abs=1e-4)

    service.run("run", job, *sets("model.pretrained=job:d"), "--id=b", "--out", tmp_path / "b")
    assert predictions(service, tmp_path / "b", rows) == predictions(service, "job:b", rows)
    service.run("delete", "d")
    assert '"job:d", is missing' in service.run("predict", tmp_path / "b", rows, status=2).stderr
    assert predictions(service, "job:b", rows)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_an_export_has_the_number_format_of_the_base(shared, tmp_path, dtype):
    shared.run("run", write_job(tmp_path, "qwen2", dtype), "--out", tmp_path / "a")
    shared.run("export", tmp_path / "a", "--out", tmp_path / "same")
    shared.run("export", tmp_path / "a", *sets("output.weights=fp32"), "--out", tmp_path / "exact")
    same, exact = (load_file(tmp_path / name / "model.safetensors") for name in ("same", "exact"))
    for name, tensor in exact.items():
        assert tensor.dtype == torch.float32
        assert tensor.dim() == 1 or torch.equal(same[name], tensor.to(dtype))
    assert type(tiny_model("qwen2")).from_pretrained(tmp_path / "same").dtype == dtype


def test_an_adapter_never_replaces_its_base(service, tmp_path):
    job = write_job(tmp_path)
    before = sorted((tmp_path / "bert").iterdir())
    said = service.run("run", job, "--out", tmp_path / "bert", "--overwrite", status=2).stderr
    client = rankfold.Client(service.address)
    with pytest.raises(rankfold.InputError, match="its own base"):
        client.run(job, out=tmp_path / "bert", overwrite=True)
    assert "its own base" in said and not list(client.jobs())
    client.wait(client.submit(job, job_id="a").job_id)
    service.run("download", "a", "--out", tmp_path / "bert", "--overwrite", status=2)
    assert sorted((tmp_path / "bert").iterdir()) == before


@pytest.mark.parametrize(
    "setting", ["method.lora.train_rest=true", "model.blocks=1", "output.weights=int8"]
)
def test_a_job_that_changes_more_stores_a_whole_model(shared, tmp_path, setting):
    done = shared.json("run", write_job(tmp_path), *sets(setting), "--out", tmp_path / "a")
    assert "adapter" not in done["plan"]
    peft_export = ("export", tmp_path / "a", "--format=peft", "--out", tmp_path / "p")
    assert "not an adapter" in shared.run(*peft_export, status=2).stderr
