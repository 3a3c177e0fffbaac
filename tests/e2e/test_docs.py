"""The commands, specs, Python and links of the docs and of --help."""

import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from rankfold._spec import Spec
from tests.support.calls import refusal
from tests.support.harness import ENDLESS, rankfold
from tools.server import PROGRAMS, ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("rankfold ")]


@pytest.fixture
def desk(service, spec, tmp_path):
    """Runs a program in a folder that has the files that the docs name."""
    rows = pd.read_json(spec.parent / "rows.jsonl", lines=True)[::3]
    for name in ("reviews.csv", "rows.csv", "new.csv"):
        rows.to_csv(tmp_path / name, index=False)
    (tmp_path / "job.yaml").write_text(spec.read_text().replace("120", "40"))
    shutil.copy(spec.parent / "rows.jsonl", tmp_path)
    variables = {
        "RANKFOLD_SERVER": service.address,
        "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }

    def run(*program):
        done = subprocess.run(
            program, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        # A job may end before the next line pauses it.
        assert done.returncode == 0 or "has already succeeded" in done.stderr, (
            program,
            done.stderr,
        )

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands_run(desk, tmp_path, page):
    if page == "getting-started.md":
        (tmp_path / "job.yaml").write_text(blocks(page, "yaml")[0])
    for line in commands(page):
        desk("bash", "-ec", line.replace("127.0.0.1:7450", "$RANKFOLD_SERVER"))


def test_every_command_has_examples_that_run(desk, service, spec):
    names = re.findall(r"^  ([a-z]+)  ", rankfold("--help").stdout.split("SUBCOMMANDS")[1], re.M)
    # In the order of a job's life.
    names.sort(key=lambda name: name in ("shrink", "cancel", "delete"))
    assert {"run", "report", "completion"} <= set(names)
    for name in names:
        if name == "pause":
            service.run("submit", spec, "--id=second", *ENDLESS)
        examples = re.findall(
            rf"^ *(rankfold {name} .*)", rankfold(name, "--help").stdout.split("Examples:")[1], re.M
        )
        assert examples
        for line in examples:
            desk("bash", "-ec", line)
        if name == "resume":
            service.run("pause", "second")


def test_the_python_page_runs(desk):
    desk(sys.executable, "-c", "\n".join(blocks("python.md", "python")))


def test_the_flags_and_run_commands_that_pages_name_exist():
    text = "\n".join(path.read_text() for path in PAGES.values()).replace("\\\n", "")
    server = subprocess.check_output([PROGRAMS / "rankfold-server", "--help"], text=True)
    named = re.findall(
        r"(?<!=)--[a-z][a-z-]*", " ".join(re.findall(r"rankfold-server (--[^`\n]*)", text))
    )
    assert named and set(named) <= set(re.findall(r"--[a-z-]+", server))
    usage = subprocess.check_output([ROOT / "run", "help"], text=True)
    known = {"help", *re.findall(r"^  ([a-z-]+) ", usage, re.M)}
    assert set(re.findall(r"\./run ([a-z-]+)", text)) <= known


def test_every_example_spec_passes_up_to_its_files(service, api, connect, tmp_path):
    texts = [path.read_text() for path in ROOT.glob("examples/*.yaml")]
    texts += [block for page in PAGES for block in blocks(page, "yaml") if "task:" in block]
    for text in texts:
        (tmp_path / "job.yaml").write_text(text)
        request = api.calls.ValidateJobRequest()
        request.spec.ParseFromString(Spec(tmp_path / "job.yaml", None).message.SerializeToString())
        first = "model.pretrained" if request.spec.model.pretrained else "data.train"
        assert refusal(lambda r=request: connect(service).ValidateJob(r))[2] == [first], text


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
