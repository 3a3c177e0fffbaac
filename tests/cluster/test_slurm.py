"""The Slurm launcher, on a real one-node cluster."""

import os
import signal

import pytest

from tests.support import faults
from tests.support.harness import ENDLESS, PROBES, all_of, eventually, is_running, sets
from tests.support.kubernetes import free_ports
from tests.support.replicas import replicas_of
from tests.support.slurm import one_node
from tools.server import PROGRAMS

pytestmark = pytest.mark.cluster
TWO = sets("resources={replicas: 2, threads: 1}")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with one_node(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def address():
    return f"127.0.0.1:{free_ports(1)[0]}"


@pytest.fixture
def launch(start, slurm, address, tmp_path):
    (tmp_path / "node").mkdir()
    variables = slurm.environment | {"TMPDIR": str(tmp_path / "node"), "SQUEUE_PARTITION": "urgent"}
    started = []

    def start_server(*flags):
        started.append(
            start(
                "--launcher=slurm",
                f"--worker-listen={address}",
                f"--slurm-option=--output={tmp_path}/workers-%j.log",
                *flags,
                environment=variables,
            )
        )
        return started[-1]

    yield start_server
    started[-1].stop()
    eventually(lambda: not slurm.live())


def reach(service, job_id, attempt):
    """Returns when that attempt has saved a checkpoint of its own."""
    before = service.json("get", job_id).get("checkpoint")

    def saved():
        job = service.json("get", job_id)
        assert job["attempt"] <= attempt and job["state"] in ("pending", "running"), job
        return job["attempt"] == attempt and job.get("checkpoint") != before

    eventually(saved)


def test_two_replicas_survive_scancel_and_a_restart(
    launch, slurm, address, spec, tmp_path, request
):
    own = request.config.getoption("--cluster-spec")
    job = (own or spec, *TWO, *sets("training.checkpoint_every_steps=50"))
    job += () if own else ("--set=training.max_steps=1500",)
    service = launch()
    service.run("submit", *job, "--id=a", "--label=note=$(exit 1); `false`")
    reach(service, "a", 1)
    assert [len(pids) for pids in replicas_of(address).values()] == [1, 1]
    slurm.run("scancel", *slurm.live())
    reach(service, "a", 2)

    # These cannot notice that their server has gone, so the next one must remove them.
    stale = [pid for (pid,) in replicas_of(address).values()]
    for pid in stale:
        os.kill(pid, signal.SIGSTOP)
    faults.kill_server(service)
    service = launch()
    reach(service, "a", 3)
    assert len(slurm.live()) == 1
    assert not any(map(is_running, stale))

    ended = service.json("wait", "a")
    assert all(event["step"] > 0 for event in all_of("resume", service.events("a")))
    service.run("download", "a", "--out", tmp_path / "model")
    eventually(lambda: not slurm.live())
    assert slurm.run("squeue", "-h", "--states=all", "--sort=-i", "--format=%T")[0] == "COMPLETED"
    assert not any((tmp_path / "node").glob("rankfold-*"))
    calm = service.json("run", *job, "--out", tmp_path / "calm")
    assert ended["result"]["files"] == calm["result"]["files"]
    print(ended["result"]["eval"])


def test_waiting_preemption_a_lost_node_and_cancelling(launch, slurm, spec):
    service = launch("--retries=1")
    service.run(
        "submit", spec, "--id=a", *TWO, *ENDLESS, "--set=training.checkpoint_every_steps=50"
    )
    reach(service, "a", 1)
    service.run("submit", spec, "--id=b")
    service.await_reason("b", "PENDING (Resources)")
    assert service.json("get", "b")["waiting"]["cause"] == "cluster"
    assert service.json("cancel", "b")["attempt"] == 0
    eventually(lambda: len(slurm.live()) == 1)

    slurm.run(
        "sbatch",
        "--partition=urgent",
        "--ntasks=2",
        "--mem=1M",
        "--output=/dev/null",
        "--wrap=true",
    )
    reach(service, "a", 2)
    assert service.json("get", "a")["lost_workers"] == 0

    slurm.run("scontrol", "suspend", *slurm.live())
    reach(service, "a", 3)
    assert service.json("get", "a")["lost_workers"] == 0

    slurm.run("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=test")
    service.await_reason("a", "PENDING")
    slurm.run("scontrol", "update", "NodeName=node", "State=RESUME")
    reach(service, "a", 4)
    assert len(slurm.live()) == 1
    assert service.json("cancel", "a")["state"] == "cancelled"
    assert not slurm.live()


@pytest.mark.parametrize(("broken_card", "status"), [("none", 0), ("1", 1)])
def test_gpu_replicas_take_a_card_each(launch, spec, tmp_path, monkeypatch, broken_card, status):
    (tmp_path / "worker-cuda").symlink_to(PROBES / "simulated_worker")
    monkeypatch.setenv("SIMULATED_FAULTS", broken_card)
    service = launch("--gpu-slots=1", "--retries=0", f"--worker-program={tmp_path}/worker")
    service.run("submit", spec, "--id=a", *TWO, "--set=training.max_steps=30")
    job = service.json("wait", "a", status=status)
    assert job.get("progress", {}).get("graph_replays") == (None if status else 30)


def test_a_replica_that_crashes_at_its_start_spends_retries(launch, spec, tmp_path):
    crash = '[ "$SLURM_PROCID" = 0 ] && (sleep 1.5; kill -9 $$) &'
    (tmp_path / "worker").write_text(f'#!/bin/sh\n{crash}\nexec {PROGRAMS}/rankfold-worker "$@"\n')
    (tmp_path / "worker").chmod(0o755)
    service = launch("--retries=0", f"--worker-program={tmp_path}/worker")
    service.run(
        "submit",
        spec,
        "--id=a",
        *TWO,
        *ENDLESS,
        "--set=training.batch_size=1000",
        "--set=model.blocks=24",
    )
    assert service.json("wait", "a", status=1)["lost_workers"] == 1


def test_what_slurm_refuses_or_cannot_start_ends_by_name(launch, spec):
    service = launch("--retries=1", "--worker-program=/absent/$(worker)")
    service.run("submit", spec, "--id=large", "--set=resources.max_memory=1TiB")
    assert service.json("wait", "large", status=1)["error"]["reason"] == "CLUSTER_REFUSED"
    service.run("submit", spec, "--id=a")
    job = service.json("wait", "a", status=1)
    assert (job["lost_workers"], job["attempt"]) == (2, 0)
    assert "FAILED" in job["error"]["message"]
    assert "/absent/$(worker): No such file" in job["error"]["message"]
    service.stop()
    service = launch("--slurm-option=--partition=absent")
    service.run("submit", spec, "--id=b")
    error = service.json("wait", "b", status=1)["error"]
    assert error["reason"] == "CLUSTER_REFUSED" and "invalid partition" in error["message"]
