"""What one user can take from the others, and what is left of their data."""

import json
import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

import grpc
import pytest

from tests.support.calls import Code, sha256_of
from tests.support.harness import ENDLESS, command, eventually, sets
from tests.support.reviews import reviews, write_table
from tests.support.users import as_, bearer, write_tokens

QUICK = sets("method=dense", "training.max_steps=3")
HIGH = sets("scheduling.priority=high")


@pytest.fixture
def team(start, tmp_path):
    return lambda *flags: start(f"--tokens={write_tokens(tmp_path / 'tokens')}", *flags)


def job_of(service, job_id):
    return service.json("get", job_id, **as_("ops"))


def await_state(service, job_id, state):
    eventually(lambda: job_of(service, job_id)["state"] == state)


def await_cause(service, job_id, cause):
    eventually(lambda: job_of(service, job_id).get("waiting", {}).get("cause") == cause)


def test_only_an_admin_pre_empts_another_owner(team, spec):
    service = team()
    service.run("submit", spec, "--id=a", *ENDLESS, **as_("one"))
    await_state(service, "a", "running")
    service.run("submit", spec, "--id=b", *QUICK, *HIGH, **as_("two"))
    await_cause(service, "b", "slot")
    assert job_of(service, "a")["attempt"] == 1
    service.run("submit", spec, "--id=c", *QUICK, *HIGH, **as_("ops"))
    await_state(service, "c", "succeeded")


def test_the_operator_can_let_users_pre_empt(team, spec):
    service = team("--max-priority=high", "--user-preemption")
    service.run("submit", spec, "--id=a", *ENDLESS, **as_("one"))
    await_state(service, "a", "running")
    service.run("submit", spec, "--id=b", *QUICK, *HIGH, **as_("two"))
    await_state(service, "b", "succeeded")


def test_owners_take_turns(team, spec):
    service = team()
    service.run("submit", spec, "--id=a", *ENDLESS, *HIGH, **as_("one"))
    await_state(service, "a", "running")
    service.run("submit", spec, "--id=b", *ENDLESS, *HIGH, **as_("one"))
    service.run("submit", spec, "--id=c", *QUICK, **as_("two"))
    service.run("cancel", "a", **as_("one"))
    await_state(service, "c", "succeeded")


def test_running_jobs_and_run_time_are_capped_and_measured(team, spec):
    service = team("--cpu-slots=2", "--max-owner-jobs=1", "--max-run-time=1h")
    for job_id in "ab":
        service.run("submit", spec, f"--id={job_id}", *ENDLESS, **as_("one"))
    await_cause(service, "b", "owner")
    service.run("submit", spec, "--id=c", *QUICK, **as_("two"))
    await_state(service, "c", "succeeded")
    metrics = service.scrape()
    assert metrics['rankfold_owner_running_jobs{owner="one"}'] == 1
    assert metrics['rankfold_owner_pending_jobs{owner="one"}'] == 1
    assert metrics["rankfold_owner_max_running_jobs"] == 1
    assert metrics["rankfold_owner_max_run_seconds"] == 3600

    service.stop()
    service = team("--max-run-time=1s")
    await_state(service, "a", "failed")
    assert job_of(service, "a")["error"]["reason"] == "RUN_TIME_EXCEEDED"


def test_a_quota_drops_unneeded_files_first_and_binds_only_its_owner(team, spec, tmp_path):
    service = team("--max-owner-disk=1MB")
    # Of another owner's upload, which broke off long ago.
    (part := service.state / "uploads" / ("0" * 64)).write_text("x")
    os.utime(part, (time.time() - 3600,) * 2)
    for seed in range(4):
        (tmp_path / "junk.csv").write_text(f"{seed}" * 400_000)
        service.run("plan", spec, f"--set=data.train={tmp_path}/junk.csv", status=2, **as_("one"))
    assert service.scrape()['rankfold_owner_disk_bytes{owner="one"}'] <= 1e6

    large = sets(f"data.train={write_table(tmp_path / 'large.csv', reviews(30_000))}")
    error = service.json("plan", spec, *large, status=75, **as_("one"))["error"]
    assert error["reason"] == "QUOTA_EXCEEDED"
    assert part.exists()
    service.run("plan", spec, **as_("two"))
    service.run("plan", spec, *large, **as_("ops"))


def test_the_job_of_a_revoked_user_waits(team, spec, tmp_path):
    service = team()
    service.run("submit", spec, "--id=a", *ENDLESS, **as_("one"))
    await_state(service, "a", "running")
    write_tokens(tmp_path / "tokens", ["ops"])
    await_cause(service, "a", "owner")
    write_tokens(tmp_path / "tokens")
    await_state(service, "a", "running")


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: path.chmod(0o666)])
def test_a_token_file_that_is_gone_or_open_to_all_grants_nothing(team, tmp_path, spoil):
    service = team()
    service.run("list", **as_("ops"))
    spoil(tmp_path / "tokens")
    service.run("list", status=77, **as_("ops"))
    write_tokens(tmp_path / "tokens")
    service.run("list", **as_("ops"))


def test_a_viewer_sees_nothing_of_the_data(team, spec, tmp_path):
    service = team()
    rows = [{"private note": r["text"], "label": "private " + r["label"]} for r in reviews(40)]
    data = sets(f"data.train={write_table(tmp_path / 'a.csv', rows)}")
    service.run("run", spec, "--id=a", "--out", tmp_path / "out", *QUICK, *data, **as_("one"))
    assert "private" in service.run("get", "a", "--json", **as_("one")).stdout
    for call in (["get", "a"], ["list"], ["watch", "a"]):
        assert "private" not in service.run(*call, "--json", **as_("dashboard")).stdout


def test_nothing_is_left_of_a_deleted_job_or_a_prediction(service, spec, tmp_path):
    service.run("run", spec, "--id=a", "--out", tmp_path / "out", *QUICK)
    service.run("delete", "a")
    eventually(lambda: not service.files())
    service.run("predict", tmp_path / "out", spec.parent / "rows.jsonl")
    eventually(lambda: not service.files())
    assert service.json("list")["jobs"] == []


def test_queued_predictions_that_cannot_be_printed_are_kept(service, spec, base, tmp_path):
    predict = ("predict", spec.parent / "base", spec.parent / "rows.jsonl")
    with Path("/dev/full").open("w") as full:
        for words in (predict, (*predict, "--queue")):
            assert subprocess.call(command(*words, "--server", service.address), stdout=full) != 0
    (job,) = service.json("list")["jobs"]
    service.run("download", job["job_id"], "--out", tmp_path / "out")


def test_stalled_uploads_are_capped_for_each_owner_and_time_out(team, api, connect, spec):
    service, done = team("--transfer-timeout=1h"), threading.Event()

    def stalled():
        yield api.calls.UploadFileRequest(data=b"x")
        done.wait()

    def upload(service):
        return connect(service).UploadFile.future(stalled(), metadata=bearer("one"))

    try:
        calls = [upload(service) for _ in range(33)]
        (refused,) = eventually(lambda: [call for call in calls if call.done()])
        assert refused.code() == Code.RESOURCE_EXHAUSTED
        service.run("plan", spec, **as_("two"))
        service.stop()
        with pytest.raises(grpc.RpcError):
            upload(team("--transfer-timeout=1s")).result(timeout=120)
    finally:
        done.set()


def test_reading_stops_when_its_caller_leaves(service, spec, tmp_path):
    data = write_table(tmp_path / "large.csv", reviews(50_000))
    # One upload, which would take many minutes to read so often.
    (tmp_path / "shards").mkdir()
    for index in range(1000):
        (tmp_path / "shards" / f"{index}.csv").symlink_to(data)
    sha256 = sha256_of(data.read_bytes())
    plan = ("plan", spec, f"--set=data.train={tmp_path}/shards", "--server", service.address)
    with subprocess.Popen(command(*plan), stderr=subprocess.DEVNULL) as caller:
        eventually(
            lambda: sha256 in service.files() and list(service.state.glob("scratch/*/split"))
        )
        # A small file does not wait for it.
        service.run("plan", spec)
        caller.kill()
    ended = 'rankfold_rpcs_total{code="cancelled",rpc="ValidateJob"}'
    eventually(lambda: service.scrape().get(ended) == 1)


def test_a_tokenizer_of_many_objects_is_answered(service, spec, tmp_path):
    # Parsed in quadratic time, this took longer than the test's limit for a hang.
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": [{}] * 2_000_000}))
    shutil.copy(spec.parent / "rows.jsonl", tmp_path)
    data = sets(f"data={{train: {tmp_path}/rows.jsonl, tokenizer: {tmp_path}/tokenizer.json}}")
    assert "tokenizer.json" in service.run("plan", spec, *data, status=2).stderr
