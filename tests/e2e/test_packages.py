"""The archive, the client's wheel and an installation, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.environments import run_script, virtual_environment, without_environment
from tests.support.harness import ENDLESS, Service, predictions, rankfold
from tools.package.archive import COMPLETIONS
from tools.server import ROOT

CPU_PROGRAMS = ("rankfold", "rankfold-server", "rankfold-arrow", "rankfold-worker")
SUBMIT = """
import importlib.util, sys
import rankfold
assert rankfold.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
with rankfold.Client() as client:
    assert client.run(sys.argv[1], out="model").owner == "ci"
"""
PREDICT = """
import json, os, sys
import rankfold
assert rankfold.__file__.startswith(os.getcwd())
rows = [json.loads(line) for line in open(sys.argv[1])]
print(json.dumps(rankfold.torch.load("model").predict(rows)))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The CPU's archive, because CUDA's libraries take minutes, and the client's wheel."""
    folder = tmp_path_factory.mktemp("packages")
    yield run_script("package", "archive", "client", "--cpu", "--out", folder).splitlines()
    shutil.rmtree(folder)


def test_the_unpacked_archive_trains_with_its_own_libraries(built, spec, tmp_path):
    subprocess.run(["tar", "xf", built[0]], cwd=tmp_path, check=True)
    root = next(tmp_path.glob("rankfold-*")).rename(tmp_path / "moved here")
    wrapper = without_environment(sys.prefix, os.environ["RANKFOLD_TORCH_PREFIX"])
    run = [*wrapper, root / "bin" / "rankfold", "run", spec, "--out", "model"]
    subprocess.run(
        [*run, "--set=method=galore", "--set=resources.replicas=2"], cwd=tmp_path, check=True
    )
    pd.read_json(spec.parent / "rows.jsonl", lines=True).to_parquet(tmp_path / "rows.parquet")
    parquet = f"--set=data.train={tmp_path}/rows.parquet"
    subprocess.run([*run, parquet, "--overwrite"], cwd=tmp_path, check=True)
    files = json.loads((tmp_path / "model" / "result.json").read_text())["files"]
    usual = json.loads(rankfold("run", spec, parquet, "--json", "--out", tmp_path / "usual").stdout)
    assert files == usual["result"]["files"]
    with Service(tmp_path, programs=root / "bin") as service:
        service.run("submit", spec, "--id=a", "--set=resources.threads=2", *ENDLESS)
        for pid in (service.await_training("a"), service.process.pid):
            mapped = Path(f"/proc/{pid}/maps").read_text()
            assert f"{root}/lib/rankfold/libstdc++" in mapped
            assert os.environ["RANKFOLD_CACHE"] not in mapped
    assert "Redistribution" in (root / "share/licenses/rankfold/torch/LICENSE").read_text()
    assert "Apache" in (root / "share/licenses/rankfold/libgrpc/ABOUT").read_text()
    shutil.rmtree(root)


def test_installing_again_replaces_only_its_own_files(tmp_path):
    for name in ("bin/other", "bin/rankfold-worker-cuda", "lib/rankfold/old.so"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    run_script("install", tmp_path, "--cpu")
    assert {path.name for path in (tmp_path / "bin").iterdir()} == {
        "other",
        "rankfold-jinja",
        *CPU_PROGRAMS,
    }
    assert not (tmp_path / "lib/rankfold/old.so").exists()
    assert all((tmp_path / name).exists() for name in COMPLETIONS.values())
    versions = {subprocess.check_output([tmp_path / "bin" / n, "--version"]) for n in CPU_PROGRAMS}
    assert len(versions) == 1
    shutil.rmtree(tmp_path / "lib")


def git_url(folder):
    """A repository with the working tree's files, so that what is not committed is tested too."""
    names = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard", ".gitignore", "proto", "client/python"],
        cwd=ROOT,
        text=True,
    )
    for name in names.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *step], check=True)
    return f"git+{folder.as_uri()}#subdirectory=client/python"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_installation_submits_over_tls(
    built, start, spec, keys, tmp_path, monkeypatch, source
):
    programs = virtual_environment(
        tmp_path / "venv", built[1] if source == "wheel" else git_url(tmp_path / "git")
    )
    (tmp_path / "tokens").write_text(f"ci user {'t' * 16}")
    service = start(
        f"--tokens={tmp_path}/tokens",
        f"--tls-cert={keys}/server.crt",
        f"--tls-key={keys}/server.key",
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("RANKFOLD_SERVER", service.address)
    monkeypatch.setenv("RANKFOLD_TOKEN", "t" * 16)
    monkeypatch.setenv("RANKFOLD_TLS_CA", str(keys / "ca.crt"))
    subprocess.run([programs / "python", "-c", SUBMIT, spec], check=True)

    # The installed package, with the PyTorch that is here already, which saves gigabytes.
    (own,) = tmp_path.glob("venv/lib/*/site-packages/rankfold")
    assert (own / "py.typed").exists()
    Path("rankfold").symlink_to(own)
    rows = spec.parent / "rows.jsonl"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", PREDICT, rows]))
    for mine, served in zip(loaded, predictions(service, "model", rows), strict=True):
        assert mine["probabilities"] == pytest.approx(served["probabilities"], abs=1e-4)
