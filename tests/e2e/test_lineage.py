"""What a model says of where it came from."""

import json

import pytest
from huggingface_hub import ModelCard

import rankfold
from tests.support.calls import sha256_of
from tests.support.harness import FROM_BASE, sets, write_spec
from tests.support.hub import COMMIT, serve_hub
from tests.support.hugging_face import tiny_model

QUICK = sets("training.max_steps=3")


def test_the_result_the_report_and_the_card_have_the_hashes(shared, spec, base, tmp_path):
    shared.run("run", spec, *QUICK, *sets(*FROM_BASE), "--id=child", "--out", tmp_path / "model")
    result = json.loads((tmp_path / "model/result.json").read_text())
    data, parent = (
        sha256_of((spec.parent / name).read_bytes())
        for name in ("rows.jsonl", "base/model.safetensors")
    )
    assert result["lineage"] == {
        "rankfold_version": rankfold.__version__,
        "data": {"rows.jsonl": data},
        "parent": {"name": "base", "weights": {"model.safetensors": parent}},
    }
    shared.run("report", "child", "--out", tmp_path / "report.html")
    card = ModelCard.load(tmp_path / "model/README.md")
    for text in ((tmp_path / "report.html").read_text(), card.text):
        assert data in text and parent in text and rankfold.__version__ in text
    assert (card.data.pipeline_tag, card.data.library_name) == ("text-classification", "rankfold")
    figures = {one.metric_type: one.metric_value for one in card.data.eval_results}
    assert figures["accuracy"] == result["eval"]["accuracy"]

    for format, library in (("hf", "transformers"), ("onnx", "onnx")):
        shared.run("export", tmp_path / "model", f"--format={format}", "--out", tmp_path / format)
        card = ModelCard.load(tmp_path / format / "README.md")
        assert card.data.library_name == library and str(tmp_path) not in card.content
        assert result["files"]["model.safetensors"]["sha256"] in card.text


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_hub_models_commit_is_recorded_and_a_files_name_stays_text(shared, tmp_path):
    tiny_model("bert").save_pretrained(tmp_path / "bert")
    (tmp_path / "bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\n")
    name = 'a|b`<img>": é #.csv'
    rows = (f"{word} {i},{word}\n" for i in range(20) for word in ("good", "bad"))
    (tmp_path / name).write_text("text,label\n" + "".join(rows))
    job = write_spec(
        tmp_path,
        task="text_classification",
        model={"pretrained": "acme/tiny"},
        data={"train": name},
    )
    with serve_hub(tmp_path) as (_, environment):
        done = shared.json("run", job, *QUICK, "--out", tmp_path / "model", env=environment)
    assert done["result"]["lineage"]["parent"]["revision"] == COMMIT
    card = ModelCard.load(tmp_path / "model/README.md")
    assert (card.data.base_model, card.data.eval_results[0].dataset_name) == ("acme/tiny", name)
    assert COMMIT in card.text and "`a\\|b'<img>" in card.text


@pytest.mark.parametrize("client", ["command", "python"])
def test_only_a_card_that_nobody_has_edited_is_replaced(shared, spec, tmp_path, client):
    ids = [shared.run("submit", spec, f"--set=training.max_steps={n}").stdout[:-1] for n in (3, 4)]
    cards = [shared.json("wait", job_id)["result"]["model_card"] for job_id in ids]

    def download(job_id):
        if client == "command":
            shared.run("download", job_id, "--out", tmp_path, "--overwrite")
        else:
            rankfold.Client(shared.address).download(job_id, tmp_path, overwrite=True)
        return (tmp_path / "README.md").read_text()

    assert [download(job_id) for job_id in ids] == cards and cards[0] != cards[1]
    (tmp_path / "README.md").write_text(cards[1] + "My notes.")
    assert download(ids[0]) == cards[1] + "My notes."
    assert rankfold.torch.load(tmp_path)
