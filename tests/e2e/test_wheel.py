"""The wheel with the programs, and `./run gpu-check` from the bundle that holds it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.environments import installed, run_script, virtual_environment
from tests.support.gpu import simulated
from tests.support.harness import ENDLESS, Service, rankfold
from tests.support.task_rows import write_job
from tools.gpu_check import bundle as unpacking
from tools.gpu_check.report import Report
from tools.server import ROOT

# What a machine for GPU tests accepts.
MOST_BYTES = 64 << 20
TRAIN = "import rankfold, sys; print(rankfold.train(sys.argv[1], out='model').state)"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    return Path(run_script("package", "gpu-bundle", "--out", folder).strip())


@pytest.fixture(scope="module")
def venv(bundle, tmp_path_factory):
    return virtual_environment(tmp_path_factory.mktemp("venv"), *bundle.glob("*.whl"), torch=True)


def run_bare(*command, folder, status=0, **variables):
    """With no compiler, and nothing of the build on a path."""
    variables = {"PATH": "", "HOME": str(folder), "CUDA_VISIBLE_DEVICES": ""} | variables
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def tree():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def test_the_bundle_and_the_tree_fit_a_test_machine(bundle):
    files = [*bundle.iterdir(), *(ROOT / name for name in tree())]
    assert sum(file.stat().st_size for file in files) <= MOST_BYTES


def test_the_command_trains_as_the_checkouts_does(venv, spec, tmp_path):
    run = (venv / "rankfold", "run", spec, "--json", "--out")
    own = json.loads(run_bare(*run, "model", folder=tmp_path).stdout)
    usual = json.loads(rankfold("run", spec, "--json", "--out", tmp_path / "usual").stdout)
    assert own["result"]["files"] == usual["result"]["files"]
    run_bare(*run, "two", "--set=resources.replicas=2", folder=tmp_path)
    workers = [venv / "rankfold-worker", venv / "rankfold-worker-cuda"]
    assert len({run_bare(one, "--version", folder=tmp_path).stdout for one in workers}) == 1


def test_a_chat_template_needs_no_python_on_the_path(venv, tmp_path):
    job = write_job(tmp_path, "instruction_tuning")
    plan = run_bare(venv / "rankfold", "plan", job, "--json", folder=tmp_path).stdout
    assert json.loads(plan)["data"] == json.loads(rankfold("plan", job, "--json").stdout)["data"]


def test_python_trains_with_no_program_on_the_path(venv, spec, tmp_path):
    assert run_bare(venv / "python", "-c", TRAIN, spec, folder=tmp_path).stdout == "succeeded\n"


def test_the_programs_take_no_library_from_the_toolchain(venv, spec, tmp_path):
    with Service(tmp_path, programs=venv) as service:
        service.run("submit", spec, "--id=a", *ENDLESS)
        for pid in (service.await_training("a"), service.process.pid):
            mapped = Path(f"/proc/{pid}/maps").read_text()
            assert "rankfold_programs/lib/rankfold/libstdc++" in mapped
            assert os.environ["CONDA_PREFIX"] not in mapped
        status = Path(f"/proc/{service.process.pid}/status").read_text()
    with Service(tmp_path) as usual:
        expected = Path(f"/proc/{usual.process.pid}/status").read_text()
    ignored = [int(re.search(r"SigIgn:\s(\w+)", text)[1], 16) for text in (status, expected)]
    assert ignored[0] == ignored[1]


def other_torch(folder, version, cuda):
    """The same libraries under another name. Returns the variable that selects them."""
    real = Path(os.environ["RANKFOLD_TORCH_PREFIX"])
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").touch()
    (folder / "torch/version.py").write_text(f"__version__, cuda = {version!r}, {cuda!r}")
    (folder / "torch/lib").symlink_to(real / "torch/lib")
    (folder / "nvidia").symlink_to(real / "nvidia")
    return {"PYTHONPATH": str(folder)}


def test_another_pytorch_is_refused_with_the_remedy(venv, spec, tmp_path):
    variables = other_torch(tmp_path, "2.4.0", "12.4")
    for command in ([venv / "rankfold", "list"], [venv / "python", "-c", TRAIN, spec]):
        said = run_bare(*command, folder=tmp_path, status=1, **variables).stderr
        assert "has 2.4.0; run `pip install torch==" in said


@pytest.mark.parametrize(("cuda", "device"), [("13.0", "cuda"), ("12.8", "cpu"), (None, "cpu")])
def test_a_pytorch_without_this_cuda_leaves_jobs_on_the_cpu(venv, spec, tmp_path, cuda, device):
    (version,) = venv.parent.glob("lib/*/site-packages/rankfold_programs/torch-version")
    variables = simulated(tmp_path)["environment"] | other_torch(
        tmp_path, f"{version.read_text()}+other", cuda
    )
    with Service(tmp_path, programs=venv, environment=variables) as service:
        assert service.json("plan", spec)["spec"]["resources"]["device"] == device
        assert ("not built for CUDA 13" in service.log.read_text()) == (device == "cpu")


@pytest.fixture
def checkout(bundle, tmp_path):
    """The tree and the bundle, as a test machine gets them."""
    for name in tree():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "tree" / name)
    (tmp_path / "tree/dist").mkdir()
    (tmp_path / "tree/dist/gpu").symlink_to(bundle)
    return tmp_path / "tree"


@pytest.fixture
def gpu_check(checkout, tmp_path):
    """Runs it with a Python that has only PyTorch, and no way to install more."""
    programs = virtual_environment(tmp_path / "only-torch", torch=True)

    def run(*arguments, **options):
        options |= {"PATH": f"{programs}:/usr/bin:/bin", "RANKFOLD_CACHE": "/dev/null/cache"}
        return run_bare(checkout / "run", "gpu-check", *arguments, folder=tmp_path, **options)

    return run


def test_gpu_check_passes_on_the_simulator(gpu_check):
    said = gpu_check("--cpu").stdout
    assert "FAILED" not in said and "skipped" not in said
    for part in ("AttentionSublayer/cpu", "test_two_replicas", "dlrm-large", "on fused: "):
        assert re.search(f"^ok .*{part}", said, re.MULTILINE), said
    assert said.count("\nratio ") == 7 and "aten::" in said


def test_gpu_check_fails_without_a_gpu(gpu_check, tmp_path):
    (tmp_path / "only-torch/bin/nvidia-smi").symlink_to("/bin/false")
    assert "lists no GPU" in gpu_check(status=2).stderr


def test_the_kernels_tests_fail_one_by_one_without_a_card(gpu_check, tmp_path):
    script = tmp_path / "only-torch/bin/nvidia-smi"
    script.write_text("#!/bin/sh\necho 'A card that has gone, 9.0'\n")
    script.chmod(0o755)
    said = gpu_check("--only=kernels", status=1).stdout
    assert "FAILED  AdamW/fp32" in said and "FAILED  AdamW/bf16" in said
    assert "CUDA cannot start" in said and "\nok " not in said


def test_a_failed_part_does_not_end_the_report(capsys):
    report = Report(seconds=0)
    with report.part("late"):
        report.seconds_left(10)
    report.check("next")
    assert report.failures == ["late"]
    assert capsys.readouterr().out.endswith("time ran out before this part\nok      next\n")


def test_a_changed_kernel_is_rebuilt_and_another_change_refused(gpu_check, checkout):
    kernel = checkout / unpacking.KERNELS / "adamw.cu.cc"
    mark = "the rebuilt kernels are loaded"
    # The report shows what a program wrote only if that fails.
    ending = f'#include <cstdio>\nint end = (std::puts("{mark}"), std::exit(3), 0);\n'
    kernel.write_text(kernel.read_text() + ending)
    tools = {"NVCC": str(installed("cuda.txt") / "nvcc"), "CXX": os.environ["CXX"]}
    said = gpu_check("--cpu", "--only=kernels", status=1, **tools).stdout
    assert "Rebuilding the kernels, for kernels/cuda/adamw.cu.cc" in said and mark in said

    (checkout / "kernels/passes.h").write_text("")
    assert "kernels/passes.h has changed" in gpu_check("--cpu", status=1).stderr
