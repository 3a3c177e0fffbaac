import json

from safetensors.numpy import load_file, save_file

from tools import compare_builds
from tools.server import PROGRAMS


def test_a_build_agrees_with_itself_until_an_output_changes(tmp_path, capsys):
    arguments = [str(PROGRAMS), str(PROGRAMS), "--only=bert-dense", f"--work={tmp_path}"]
    assert compare_builds.main(arguments) == 0

    second = tmp_path / "second"
    model = second / "models" / "bert-dense"
    tensors = {name: t.copy() for name, t in load_file(model / "model.safetensors").items()}
    tensors["classifier.bias"][0] += 1e-6
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    result = json.loads((model / "result.json").read_text())
    (model / "result.json").write_text(json.dumps(result | {"steps": 1, "train_seconds": 99}))
    (second / "predictions" / "bert-dense.jsonl").unlink()
    capsys.readouterr()

    assert compare_builds.main(arguments) == 1
    weights, steps, absent, _ = capsys.readouterr().out.splitlines()
    assert "model.safetensors: classifier.bias: differs by up to" in weights
    assert steps.endswith("result.json: steps: 30 became 1")
    assert absent.endswith("only the first build has it")
