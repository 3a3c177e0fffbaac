"""What `--out` may replace. The command and the Python client follow one set of rules."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import rankfold
from tests.support.calls import sha256_of
from tests.support.harness import ENDLESS, command, eventually, sets, write_spec
from tests.support.harness import rankfold as run_command
from tools.server import ROOT

QUICK = {"method": "dense", "training.max_steps": 3}
OTHER = QUICK | {"training.seed": 2}
MARKER = ".rankfold-incomplete"


def flags_of(overrides):
    return sets(*(f"{key}={value}" for key, value in overrides.items()))


class Command:
    """The command, with the Python client's methods and errors."""

    def __init__(self, service):
        self.address = service.address

    def call(self, *arguments, overwrite):
        flags = ["--json", f"--server={self.address}", *["--overwrite"] * overwrite]
        done = subprocess.run(command(*arguments, *flags), capture_output=True, text=True)
        if done.returncode != 0:
            assert done.returncode == 2, done.stderr
            raise rankfold.InputError(done.stderr, json.loads(done.stdout)["error"]["reason"])

    def download(self, job_id, out, overwrite=False):
        self.call("download", job_id, "--out", out, overwrite=overwrite)

    def run(self, spec, out, overrides, job_id=None, overwrite=False):
        named = ["--id", job_id] if job_id else []
        self.call("run", spec, "--out", out, *named, *flags_of(overrides), overwrite=overwrite)


@pytest.fixture(params=["command", "python"])
def client(request, shared):
    with rankfold.Client(shared.address) as python:
        yield Command(shared) if request.param == "command" else python


@pytest.fixture(scope="module")
def models(shared, spec, tmp_path_factory):
    """The folders of three jobs. `twin` has the same model as `first`."""
    folder = tmp_path_factory.mktemp("models")
    for name, overrides in (("first", QUICK), ("twin", QUICK), ("other", OTHER)):
        shared.run("run", spec, "--id", name, "--out", folder / name, *flags_of(overrides))
    return folder


@pytest.fixture
def out(models, tmp_path):
    return shutil.copytree(models / "first", tmp_path / "model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def expect_refusal(shared, out, call):
    before = contents(out), shared.json("list")["jobs"], shared.files()
    with pytest.raises(rankfold.InputError, match="overwrite") as caught:
        call()
    assert caught.value.reason == "OUTPUT_EXISTS"
    assert contents(out) == before[0]
    assert shared.json("list")["jobs"] == before[1] and shared.files() <= before[2]


def test_an_earlier_model_is_replaced_only_on_request(client, shared, spec, models, out):
    (out / "notes.txt").write_text("mine")
    expect_refusal(shared, out, lambda: client.download("other", out))
    for job_id in (None, "new", "other"):
        expect_refusal(
            shared, out, lambda j=job_id: client.run(spec, out=out, overrides=OTHER, job_id=j)
        )
    client.download("other", out, overwrite=True)
    assert contents(out) == contents(models / "other") | {"notes.txt": b"mine"}
    client.run(spec, out=out, overrides=QUICK, overwrite=True)
    assert contents(out)["model.safetensors"] == contents(models / "first")["model.safetensors"]


def test_the_same_model_may_come_again(client, spec, models, out):
    client.download("first", out)
    client.run(spec, out=out, overrides=QUICK, job_id="first")
    (out / "config.json").unlink()
    client.download("first", out)
    assert contents(out) == contents(models / "first")
    client.download("twin", out)
    assert contents(out) == contents(models / "twin")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "result.json"])
def test_an_edit_is_not_lost(client, shared, spec, out, name):
    with (out / name).open("a") as file:
        file.write(" ")
    expect_refusal(shared, out, lambda: client.download("first", out))
    expect_refusal(shared, out, lambda: client.run(spec, out=out, overrides=QUICK, job_id="first"))


@pytest.mark.parametrize("from_rankfold", [True, False])
def test_a_job_does_not_replace_its_own_pretrained_model(client, shared, spec, out, from_rankfold):
    if not from_rankfold:
        (out / "result.json").unlink()
    tuning = write_spec(
        out.parent,
        task="text_classification",
        model={"pretrained": out.name},
        data={"train": str(spec.parent / "rows.jsonl")},
    )
    expect_refusal(shared, out, lambda: client.run(tuning, out=out, overrides=QUICK))
    before = contents(out)["model.safetensors"]
    client.run(tuning, out=out, overrides=QUICK, overwrite=True)
    assert contents(out)["model.safetensors"] != before


def test_an_interrupted_swap_is_no_obstacle_but_excuses_only_its_own_files(
    client, shared, models, out
):
    (out / MARKER).write_text("".join(f"{sha256_of(data)}\n" for data in contents(out).values()))
    expect_refusal(shared, out, lambda: client.download("other", out))
    (out / "result.json").unlink()
    (out / "config.json").write_text("mine")
    expect_refusal(shared, out, lambda: client.download("other", out))
    (out / "config.json").unlink()
    client.download("other", out)
    assert contents(out) == contents(models / "other")


def test_a_model_that_appears_while_the_job_runs_stays(client, shared, spec, models, tmp_path):
    out = tmp_path / "model"
    ahead = shared.json("submit", spec, *ENDLESS)["job_id"]
    with ThreadPoolExecutor() as pool:
        try:
            running = pool.submit(client.run, spec, out=out, overrides=OTHER)
            eventually(lambda: shared.json("list")["jobs"][0]["job_id"] != ahead)
            shutil.copytree(models / "first", out)
        finally:
            shared.run("cancel", ahead)
        with pytest.raises(rankfold.InputError, match="The model is safe") as caught:
            running.result()
    assert contents(out) == contents(models / "first")
    job_id = shared.json("list")["jobs"][0]["job_id"]
    assert job_id in caught.value.message
    client.download(job_id, tmp_path / "elsewhere")


def test_a_folder_in_a_files_place_is_refused_even_with_overwrite(client, spec, tmp_path):
    (tmp_path / "vocab.txt").mkdir()
    with pytest.raises(rankfold.InputError, match=r"vocab\.txt is a folder"):
        client.run(spec, out=tmp_path, overrides=QUICK, overwrite=True)


def test_an_export_replaces_a_model_only_on_request(shared, models, out):
    export = ("export", models / "other", "--out", out)
    expect_refusal(shared, out, lambda: Command(shared).call(*export, overwrite=False))
    shared.run(*export, "--overwrite")
    assert json.loads((out / "result.json").read_text())["spec"]["operation"] == "export"


def test_a_private_run_is_refused_too(spec, models, out):
    done = run_command("run", spec, "--out", out, "--id=first", status=2)
    assert done.stderr.count("\n") == 1 and "--overwrite" in done.stderr
    assert contents(out) == contents(models / "first")


def test_the_demo_replaces_its_own_model_unless_that_was_edited(tmp_path):
    def demo():
        program = [sys.executable, "-m", "tools.demo", tmp_path, *flags_of(QUICK)]
        return subprocess.run(program, cwd=ROOT, capture_output=True).returncode

    assert [demo(), demo()] == [0, 0]
    (tmp_path / "model" / "config.json").write_text("mine")
    assert demo() == 2
    assert (tmp_path / "model" / "config.json").read_text() == "mine"
