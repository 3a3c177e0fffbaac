"""Jobs on a simulated GPU, which can be made to fail."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.gpu import expect_a_whole_gpu_job, simulated, train
from tests.support.harness import ENDLESS, EXPLODING, all_of, eventually, sets, write_spec
from tests.support.replicas import SHORT, UNTIED
from tests.support.small_teacher import make_teacher
from tools.server import PROGRAMS

CUDA_WORKER = PROGRAMS / "rankfold-worker-cuda"
needs_cuda_build = pytest.mark.skipif(not CUDA_WORKER.exists(), reason="./run build --cuda")


@pytest.fixture
def simulate(start, tmp_path):
    return lambda *flags, **options: start(*flags, **simulated(tmp_path, **options))


@pytest.mark.parametrize(("fault", "path"), [("", "fused"), ("slow", "library")])
def test_a_shrink_job_is_captured_and_learns_as_on_a_cpu(simulate, tmp_path, fault, path):
    make_teacher(tmp_path)
    service = simulate(faults=fault)
    job = ("shrink", tmp_path / "teacher", tmp_path / "train.jsonl", "--size=80kB")
    job += ("--eval", tmp_path / "eval.jsonl")
    job += (*sets("model.pooling=mean", "distillation.teacher_epochs=1", "training.max_steps=8"),)
    results = [
        service.json(*job, f"--set=resources.device={d}", f"--id={d}", "--out", tmp_path / d)
        for d in ("cpu", "cuda")
    ]
    on_cpu, on_gpu = (each["result"]["eval"]["loss"] for each in results)
    assert on_gpu == pytest.approx(on_cpu, abs=0.02)
    events = service.events("cuda")
    checks = all_of("gpu_check", events)
    assert [(c["path"], c["cuda_graphs"]) for c in checks] == [(path, True)] * 2, checks
    assert all_of("progress", events)[-1]["graph_replays"] == 8


def test_replicas_take_a_gpu_each_and_exchange_inside_the_graph(simulate, spec):
    service = simulate(cards="GPU-small,GPU-large")
    job = ("submit", spec, *sets(*SHORT, *UNTIED))
    assert "the server has 2" in service.run(*job, "--set=resources.replicas=3", status=2).stderr
    service.run("submit", spec, "--id=ahead", *ENDLESS)
    service.run(*job, "--id=two", "--set=resources.replicas=2")
    service.run(*job, "--id=one")
    # `ahead` takes the card whose worker is ready first, and on the small one leaves no memory.
    assert service.json("get", "two")["waiting"]["cause"] in ("slot", "memory")
    assert service.json("get", "one")["waiting"]["cause"] == "queue"
    service.run("cancel", "ahead")
    two, one = service.json("wait", "two"), service.json("wait", "one")
    assert (two["attempt"], two["progress"]["graph_replays"]) == (1, 40)
    assert two["result"]["ranks"] == one["result"]["ranks"]
    assert two["result"]["eval"]["loss"] == pytest.approx(one["result"]["eval"]["loss"], abs=1e-4)

    service.run("submit", spec, "--id=a", "--set=resources.replicas=2", *ENDLESS)
    os.kill(service.await_training("a"), signal.SIGKILL)
    service.await_training("a", attempt=2)
    service.run(*job, "--id=urgent", "--set=scheduling.priority=high")
    service.run("wait", "urgent")
    service.await_training("a", attempt=3)
    assert service.json("cancel", "a")["lost_workers"] == 1


def test_only_a_long_prediction_takes_a_gpu_unasked(simulate, spec, tmp_path):
    service = simulate()
    wide = ("model.width=512", "model.feed_forward=2048", "method=dense", "training.max_steps=1")
    train(service, spec, *wide, "resources.device=cpu")
    rows = (spec.parent / "rows.jsonl").read_text()
    for copies, device in ((1, "cpu"), (8, "cuda")):
        (tmp_path / "rows.jsonl").write_text(copies * rows)
        keys = {"model": {"pretrained": "job:a"}, "data": {"eval": "rows.jsonl"}}
        plan = service.json("plan", write_spec(tmp_path, operation="predict", **keys))
        assert plan["spec"]["resources"]["device"] == device
    refusal = service.run(
        "export", "job:a", "--out", tmp_path / "out", "--set=resources.device=cuda", status=2
    )
    assert "in an export" in refusal.stderr


def test_slow_kernels_lose_to_the_library_path(simulate, spec):
    service = simulate(faults="slow")
    expect_a_whole_gpu_job(service, spec)
    said = service.run("watch", "a").stderr
    assert "ms a step; training on LibTorch's operators, with CUDA Graphs" in said


def test_a_memory_limit_rules_out_a_faster_path(simulate, spec):
    service = simulate(faults="slow")
    settings = ("model.feed_forward=4096", "training.batch_size=64", "training.max_steps=1")
    least = service.json("plan", spec, *sets(*settings))["estimated_memory_bytes"]
    _, events = train(service, spec, *settings, f"resources.max_memory={least}")
    (check,) = all_of("gpu_check", events)
    assert check["path"] == "fused" and check["timings"][0]["peak_bytes"] > 0.8 * least
    assert "need too much memory" in service.run("watch", "a").stderr


@pytest.mark.parametrize(("fault", "check"), [("kernel", "kernel"), ("replay", "graph")])
def test_a_mismatch_is_reported_and_the_job_goes_on_without_it(simulate, spec, fault, check):
    service = simulate(faults=fault)
    job, events = train(service, spec)
    (found,) = all_of("gpu_check", events)
    assert (found["custom_kernels"], found["cuda_graphs"]) == (check != "kernel", check != "graph")
    assert job["result"]["eval"]["accuracy"] > 0.6
    assert service.scrape()[f'rankfold_gpu_check_mismatches_total{{check="{check}"}}'] == 1
    said = service.run("watch", "a").stderr
    assert ("feed_forward_sublayer differs" if check == "kernel" else "without CUDA Graphs") in said


def test_the_spec_turns_off_kernels_and_graphs(simulate, spec):
    service = simulate(faults="kernel capture")
    job, events = train(
        service, spec, "resources.custom_kernels=false", "resources.cuda_graphs=false"
    )
    (found,) = all_of("gpu_check", events)
    assert found.pop("path") == "library" and not any(found.values())
    assert (job["attempt"], job["progress"]["graph_replays"]) == (1, 0)


def test_a_failed_capture_is_retried_without_graphs(simulate, spec):
    service = simulate("--retries=0", faults="capture")
    job, events = train(service, spec)
    assert job["attempt"] == 2
    assert any(
        "not be captured" in change.get("reason", "") for change in all_of("state_change", events)
    )
    assert service.scrape()['rankfold_cuda_graph_captures_total{result="failed"}'] == 1


@pytest.mark.parametrize(
    ("fault", "attempts", "reason", "text"),
    [
        ("sticky", 2, "CUDA_ERROR", "illegal memory access"),
        ("memory", 1, "OUT_OF_MEMORY", "lower training.batch_size"),
        ("kernel memory", 1, "OUT_OF_MEMORY", "on LibTorch's operators"),
    ],
)
def test_a_device_error_fails_only_its_job(simulate, spec, fault, attempts, reason, text):
    service = simulate("--retries=1", faults=fault)
    job, _ = train(service, spec, status=1)
    assert (job["attempt"], job["error"]["reason"]) == (attempts, reason)
    assert text in job["error"]["message"]
    service.run("submit", spec, "--id=next", "--set=training.max_steps=4")
    service.run("wait", "next")


def test_a_nan_is_reported_with_its_own_step(simulate, spec):
    service = simulate()
    settings = (*EXPLODING, "training.max_steps=500")
    job, _ = train(service, spec, *settings, status=1)
    service.run(
        "submit", spec, "--id=b", *(f"--set={s}" for s in (*settings, "resources.device=cpu"))
    )
    assert job["error"] == service.json("wait", "b", status=1)["error"]
    assert job["error"]["reason"] == "NON_FINITE_LOSS"


def test_each_job_gets_a_device_that_it_fits(simulate, spec):
    service = simulate(cards="0,1,2,3")
    assert "compute capability 7.0" in service.log.read_text()
    assert "MIG" in service.log.read_text()
    wide = ("--set=model.feed_forward=4096", "--set=method=dense", "--set=training.batch_size=64")
    for name, settings in {
        "a": wide,
        "b": wide,
        "c": (),
        "d": ["--set=resources.device=cpu"],
    }.items():
        service.run("submit", spec, "--id", name, *ENDLESS, *settings)
    for name, uuid in {"a": "GPU-large", "c": "GPU-small", "d": ""}.items():
        variables = Path(f"/proc/{service.await_training(name)}/environ").read_text()
        assert f"CUDA_VISIBLE_DEVICES={uuid}" in variables.split("\0")
    assert service.json("get", "b")["state"] == "pending"
    refusal = service.run("plan", spec, "--set=method=dense", "--set=model.width=4096", status=2)
    assert "the largest GPU has 900" in refusal.stderr

    service.stop()
    assert "no longer has a GPU" in simulate(cards="-1").json("get", "b")["waiting"]["message"]


def test_a_job_waits_for_memory_that_another_program_holds(simulate, spec, tmp_path, monkeypatch):
    used = tmp_path / "used"
    used.write_text(str((512 + 900 - 80) << 20))
    monkeypatch.setenv("SIMULATED_USED_BYTES_FILE", str(used))
    service = simulate()
    wide = sets("model.feed_forward=4096", "method=dense", "training.batch_size=64")
    service.run("submit", spec, "--id=wide", "--set=training.max_steps=1", *wide)
    waiting = service.json("get", "wide")["waiting"]
    assert waiting["cause"] == "memory" and "other programs leave 80" in waiting["message"]
    assert train(service, spec, "training.max_steps=2")[0]["state"] == "succeeded"
    assert service.json("get", "wide")["state"] == "pending"
    used.write_text("0")
    service.run("wait", "wide")


def test_a_graph_pool_counts_towards_a_jobs_share(simulate, spec):
    job, _ = train(simulate(faults="pool"), spec, status=1)
    assert job["error"]["reason"] == "MEMORY_SHARE_EXCEEDED"


def test_asking_for_gpu_tests_without_a_gpu_fails(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--gpu", "-p", "no:cacheprovider", __file__],
        env=os.environ | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0 and "nvidia-smi lists no GPU" in done.stderr


def test_a_broken_card_takes_no_job(simulate, spec):
    service = simulate(cards="0,1", faults="GPU-small")
    assert train(service, spec, "training.max_steps=4")[0]["gpu_uuid"] == "GPU-large"


def test_cuda_is_refused_with_the_reason(simulate, spec):
    service = simulate(worker=None)
    assert (
        "build --cuda" in service.run("plan", spec, "--set=resources.device=cuda", status=2).stderr
    )
    assert service.json("plan", spec)["spec"]["resources"]["device"] == "cpu"


@needs_cuda_build
def test_the_cuda_worker_says_why_it_cannot_start(simulate, spec):
    service = simulate(worker=CUDA_WORKER)
    service.run("submit", spec, "--id=a")
    eventually(lambda: "on GPU-large" in service.json("get", "a")["waiting"]["message"])
    assert "CUDA cannot start" in service.log.read_text()
    health = ["grpcurl", "-plaintext", service.address, "grpc.health.v1.Health/Check"]
    assert b'"NOT_SERVING"' in subprocess.check_output(health)


@needs_cuda_build
def test_the_cuda_worker_trains_on_a_cpu_too(start, spec, tmp_path):
    shutil.copy(PROGRAMS / "rankfold-server", tmp_path)
    (tmp_path / "rankfold-worker").symlink_to(CUDA_WORKER)
    service = start(programs=tmp_path)
    service.run("run", spec, "--out", tmp_path / "model")
    assert json.loads((tmp_path / "model" / "result.json").read_text())["eval"]["accuracy"] > 0.6
