"""Priorities, pauses, deadlines, memory, labels and deletion."""

import os

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo

from tests.support import faults
from tests.support.calls import refusal
from tests.support.harness import ENDLESS, all_of, eventually, is_running, sets, token_of

SHORT = "--set=training.max_steps=5"


def priority(name):
    return f"--set=scheduling.priority={name}"


def reserving(size):
    return f"--set=resources.max_memory={size}"


def waiting(service, job_id):
    wait = service.json("get", job_id)["waiting"]
    return wait["position"], wait["cause"]


def test_jobs_start_by_priority_and_then_by_age(start, spec):
    service = start()
    service.run("submit", spec, "--id=first", *ENDLESS, priority("high"))
    service.await_training("first")
    order = {"low": "low", "old": "normal", "new": "normal", "high": "high"}
    for name, level in order.items():
        service.run("submit", spec, "--id", name, "--set=method=dense", SHORT, priority(level))
    expected = ["high", "old", "new", "low"]
    places = [(1, "slot"), (2, "queue"), (3, "queue"), (4, "queue")]
    assert [waiting(service, name) for name in expected] == places
    assert "number 1 in the queue; every slot is in use" in service.run("get", "high").stdout
    assert "pending #4" in service.run("list").stdout
    watcher = service.spawn("watch", "old")
    assert [watcher.stderr.readline() for _ in range(2)][1].startswith("waiting: number 2 in")

    faults.kill_server(service)
    watcher.kill()
    watcher.communicate()
    service = start()
    service.run("cancel", "first")
    jobs = [service.json("wait", name) for name in order]
    assert [job["job_id"] for job in sorted(jobs, key=lambda job: job["start_time"])] == expected


def test_a_higher_job_preempts_at_a_checkpoint_and_costs_no_retry(start, spec):
    service = start("--retries=0")
    service.run("submit", spec, "--id=low", *ENDLESS, priority("low"))
    service.await_training("low")
    service.run("submit", spec, "--id=urgent")
    service.run("wait", "urgent")
    service.await_training("low", attempt=2)
    assert service.json("cancel", "low")["lost_workers"] == 0
    events = service.events("low", status=3)
    reached = all_of("progress", [e for e in events if e["attempt"] == 1])[-1]["step"]
    assert all_of("resume", events) == [{"step": reached}], "no step is lost"
    assert "pre-empted by job urgent" in all_of("state_change", events)[2]["reason"]
    assert service.scrape()['rankfold_preemptions_total{reason="priority"}'] == 1


def test_a_pause_frees_the_slot_and_outlasts_a_restart(start, spec):
    service = start()
    for name in ("a", "b"):
        service.run("submit", spec, "--id", name, *ENDLESS)
    worker = service.await_training("a")
    assert service.json("pause", "b")["state"] == "suspended"
    for _ in range(2):
        paused = service.json("pause", "a")
    assert paused["checkpoint"]["step"] == paused["progress"]["step"]
    assert not is_running(worker)
    assert "rankfold resume a" in service.run("download", "a", "--out=x", status=2).stderr

    faults.kill_server(service)
    service = start()
    service.run("submit", spec, "--id=c")
    service.run("wait", "c")
    assert service.json("get", "a") == paused
    for _ in range(2):
        service.run("resume", "a")
    service.await_training("a", attempt=2)
    assert service.json("get", "a")["progress"]["step"] > paused["progress"]["step"]
    assert service.json("cancel", "b")["attempt"] == 0
    for verb, name in (("resume", "c"), ("pause", "b"), ("pause", "c")):
        assert service.json(verb, name, status=2)["error"]["reason"] == "JOB_ENDED"


def test_a_deadline_fails_a_job_wherever_it_is(service, spec):
    for name, seconds in (("running", "6s"), ("queued", "3s"), ("paused", "5s")):
        service.run(
            "submit", spec, "--id", name, *ENDLESS, f"--set=scheduling.deadline_seconds={seconds}"
        )
    service.run("pause", "paused")
    for name in ("queued", "paused", "running"):
        job = service.json("wait", name, status=1)
        assert (job["error"]["reason"], job["attempt"]) == ("DEADLINE_EXCEEDED", name == "running")


def test_small_jobs_share_memory_but_never_overtake_a_large_one(start, spec):
    service = start("--cpu-slots=3", "--memory=300MiB")
    for name, size in {"a": 100, "b": 100, "large": 250, "small": 50}.items():
        service.run("submit", spec, "--id", name, *ENDLESS, reserving(f"{size}MiB"))
    for name in "ab":
        service.await_training(name)
    assert service.scrape()['rankfold_device_reserved_bytes{device="cpu"}'] == 200 << 20
    service.run("cancel", "a")
    assert (waiting(service, "large"), waiting(service, "small")) == ((1, "memory"), (2, "queue"))
    assert (
        "needs 250.0 MiB of memory, and running jobs leave 200"
        in service.run("get", "large").stdout
    )
    service.run("cancel", "b")
    for name in ("large", "small"):
        service.await_training(name)


def test_a_job_that_can_never_fit_is_refused_with_both_figures(start, spec):
    with start() as roomy:
        needed = roomy.json("plan", spec)["estimated_memory_bytes"]
    service = start(f"--memory={needed - 1}")
    error = service.json("submit", spec, status=2)["error"]
    assert error["reason"] == "MEMORY_ESTIMATE_EXCEEDS_DEVICE"
    assert f"({needed} bytes)" in error["message"]
    assert f"({needed - 1} bytes)" in error["message"]


def test_a_worker_that_outgrows_its_share_fails_alone(start, spec, tmp_path):
    service = start("--cpu-slots=3", "--memory=700MiB", environment=faults.with_faults(tmp_path))
    service.run("submit", spec, "--id=neighbour", *ENDLESS, reserving("300MiB"))
    service.run("submit", spec, "--id=capped", *ENDLESS, reserving("64MiB"))
    service.run("submit", spec, "--id=growing", *ENDLESS)
    neighbour, capped, growing = map(service.await_training, ("neighbour", "capped", "growing"))

    def expect_failure(name):
        job = service.json("wait", name, status=1)
        assert (job["error"]["reason"], job["attempt"]) == ("MEMORY_SHARE_EXCEEDED", 1)

    os.kill(capped, faults.TAKE_MEMORY)
    expect_failure("capped")
    # Without a limit of its own, a job may have what nobody has reserved.
    os.kill(growing, faults.TAKE_MEMORY)
    eventually(lambda: service.scrape()['rankfold_device_reserved_bytes{device="cpu"}'] > 556 << 20)
    assert service.json("get", "growing")["state"] == "running"
    os.kill(growing, faults.TAKE_MEMORY)
    expect_failure("growing")
    assert service.await_training("neighbour") == neighbour
    assert is_running(neighbour)


def test_a_job_that_is_sent_to_run_alone_keeps_its_limit(start, spec, api, tmp_path, monkeypatch):
    service = start("--cpu-slots=2", environment=faults.with_faults(tmp_path))
    service.run("submit", spec, "--id=neighbour", *ENDLESS)
    service.run("submit", spec, "--id=a", *ENDLESS, reserving("64MiB"))
    metadata = [("rankfold-worker-token", token_of(service.await_training("a")))]
    service.await_training("neighbour")
    finish = api.worker_calls.FinishRequest(error={"code": 8, "message": "no memory"})
    finish.error.details.add().Pack(ErrorInfo(reason="OUT_OF_MEMORY", domain="rankfold"))
    monkeypatch.chdir(service.state / "scratch")
    with grpc.insecure_channel("unix:workers.sock") as channel:
        api.worker.WorkerServiceStub(channel).Finish(finish, metadata=metadata)
    service.run("cancel", "neighbour")
    os.kill(service.await_training("a", attempt=2), faults.TAKE_MEMORY)
    assert service.json("wait", "a", status=1)["error"]["reason"] == "MEMORY_SHARE_EXCEEDED"


def test_lists_filter_by_label_and_state(service, spec, api, connect):
    odd = 'it\'s "é"\n%=; DROP TABLE labels'
    service.run("submit", spec, "--id=a", *ENDLESS, "--label=team=x", f"--label=note={odd}")
    service.run("submit", spec, "--id=b", "--set=labels={team: x, run: 2}")
    service.run("submit", spec, "--id=c", "--label=team=y")
    service.await_training("a")
    service.run("cancel", "c")

    def listed(*flags):
        return "".join(job["job_id"] for job in service.json("list", *flags)["jobs"])

    assert listed("--label=team=x") == "ba"
    assert listed("--label=team=x", "--label=run=2") == "b"
    assert listed(f"--label=note={odd}") == "a"
    assert listed("--label=team=%") == listed("--owner=ci") == ""
    assert listed("--state=running,cancelled") == "ca"
    assert listed("--state=pending", "--label=team=x") == "b"
    assert 'did you mean "running"' in service.run("list", "--state=runing", status=2).stderr

    def page(**request):
        return connect(service).ListJobs(api.calls.ListJobsRequest(page_size=1, **request))

    token = page(labels={"team": "x"}).next_page_token
    last = page(labels={"team": "x"}, page_token=token)
    assert ([job.job_id for job in last.jobs], last.next_page_token) == (["a"], "")
    assert refusal(lambda: page(page_token=token))[2] == ["page_token"]
    assert refusal(lambda: page(states=[99]))[2] == ["states"]


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("labels={a b: c}", "not allowed as a key"),
        (f"labels={{a: {'x' * 129}}}", "labels.a: is longer"),
        ("scheduling.priority=urgent", "scheduling.priority"),
        ("scheduling.deadline_seconds=soon", "a time like 30m"),
        ("scheduling.deadline_seconds=-1", "scheduling.deadline_seconds"),
        ("training.checkpoint_every_steps=0", "training.checkpoint_every_steps"),
    ],
)
def test_bad_settings_are_named(service, spec, setting, complaint):
    assert complaint in service.run("submit", spec, *sets(setting), status=2).stderr


def test_deleting_removes_only_what_no_other_job_needs(service, spec, tmp_path):
    for name in ("base", "twin"):
        service.run("submit", spec, "--id", name, "--set=method=dense", SHORT)
    base = service.json("wait", "base")["result"]["files"]["model.safetensors"]["sha256"]
    service.run("wait", "twin")
    service.run("submit", spec, "--id=endless", *ENDLESS)
    later = sets("model={pretrained: 'job:base'}", "data.vocabulary_size=", "method=dense")
    service.run("submit", spec, "--id=later", *later, SHORT)
    assert "cancel it first" in service.run("delete", "endless", status=2).stderr

    # Each has its own result and last checkpoint.
    before = len(service.files())
    assert service.run("delete", "base").stdout == "Deleted base\n"
    eventually(lambda: len(service.files()) == before - 2)
    service.run("download", "twin", "--out", tmp_path / "model")
    service.run("delete", "twin")
    eventually(lambda: len(service.files()) == before - 4)
    assert base in service.files()
    service.run("cancel", "endless")
    service.run("wait", "later")
    for verb in ("get", "watch", "delete"):
        assert service.json(verb, "base", status=2)["error"]["reason"] == "JOB_NOT_FOUND"
    service.run("submit", spec, "--id=base", "--set=training.seed=2")
    assert service.events("base")[0]["sequence"] == 1
