"""What each role may do with a job that is shared, and with one that is not."""

import itertools
import re

import pytest

import rankfold
from tests.support.harness import Service, sets
from tests.support.users import TOKENS, as_, write_tokens

KEEP = sets("training.max_steps=20", "training.keep_checkpoint_every_steps=10")
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    tokens = f"--tokens={write_tokens(folder / 'tokens')}"
    with Service(folder, tokens, environment={"CUDA_VISIBLE_DEVICES": ""}) as service:
        yield service


@pytest.fixture
def job(team, spec):
    job_id = team.run("submit", spec, *KEEP, **as_("one")).stdout.strip()
    team.run("wait", job_id, **as_("one"))
    return job_id


def readings(job, spec, folder):
    def out():
        return "--out", folder / str(next(NUMBERS))

    rows, calls = spec.parent / "rows.jsonl", [("download", job, *out())]
    for model in (f"job:{job}", f"job:{job}@10"):
        start = sets(f"model={{pretrained: '{model}'}}", "data.vocabulary_size=")
        calls += [
            ("download", model, *out()),
            ("predict", model, rows),
            ("evaluate", model, rows),
            ("export", model, *out()),
            ("plan", spec, *start),
            ("submit", spec, *start, *sets("training.max_steps=1")),
            ("plan", spec, *sets(f"distillation={{teacher: '{model}'}}")),
        ]
    return calls


def changes(job):
    verbs = [(verb, job) for verb in ("cancel", "pause", "resume", "delete", "unshare")]
    return [*verbs, ("extend", job, "--steps=30"), ("share", job, "--everyone")]


@pytest.mark.parametrize("shared_with", [None, "ops", "two", "--everyone"])
def test_each_role_gets_only_what_is_shared_with_it(team, job, spec, tmp_path, shared_with):
    if shared_with:
        team.run("share", job, shared_with, **as_("one"))
    reads = shared_with in ("two", "--everyone")
    for name, allowed in (("two", reads), ("dashboard", False), ("one", True), ("ops", True)):
        # Theirs do not depend on sharing.
        if name in ("one", "ops") and shared_with:
            continue
        for call in readings(job, spec, tmp_path):
            team.run(*call, status=0 if allowed else 77, **as_(name))
        seen = team.json("get", job, **as_(name))
        assert bool(seen["plan"]["data"].get("labels")) == allowed
        assert ("model_card" in seen["result"]) == allowed
    before = team.json("get", job, **as_("one"))
    for name, reason in (("two", "NOT_OWNER"), ("dashboard", "ROLE_TOO_LOW")):
        for call in changes(job):
            assert team.json(*call, status=77, **as_(name))["error"]["reason"] == reason
    assert team.json("get", job, **as_("one")) == before


def test_sharing_gives_no_rows_and_can_be_taken_back(team, job, spec, tmp_path):
    one, two = (rankfold.Client(team.address, token=TOKENS[name]) for name in ("one", "two"))
    assert one.get(job).shared_with == []
    assert one.share(job, "two").shared_with == ["two"]
    for checkpoint in two.get(job).kept_checkpoints:
        with pytest.raises(rankfold.InputError, match="FILE_NOT_FOUND"):
            two._connection.call("GetFile", sha256=checkpoint.file.sha256)
    two.download(job, tmp_path / "model")
    assert team.json("share", job, "--everyone", **as_("ops"))["shared_with"] == ["*", "two"]
    with pytest.raises(rankfold.InputError, match="shared with everyone"):
        one.unshare(job, "two")
    assert one.unshare(job).shared_with == []
    with pytest.raises(rankfold.NotPermittedError):
        two.predict(f"job:{job}", ["import os"])
    for name in ("tow", "dashboard"):
        assert "check the name" in team.run("share", job, name, status=2, **as_("one")).stderr
    assert "--everyone" in team.run("share", job, status=2, **as_("one")).stderr


def test_a_share_survives_the_jobs_run_and_a_restart_but_not_its_id(start, spec, tmp_path):
    flag = f"--tokens={write_tokens(tmp_path / 'tokens')}"
    service = start(flag)
    service.run("submit", spec, "--id=a", **as_("one"))
    service.run("share", "a", "two", **as_("one"))
    service.run("wait", "a", **as_("one"))
    service.stop()
    service = start(flag)
    assert re.search("Shared with +two", service.run("get", "a", **as_("two")).stdout)
    longer = service.json("extend", "a", "--steps=121", **as_("one"))
    service.run("delete", "a", **as_("one"))
    again = service.json("submit", spec, "--id=a", **as_("one"))
    assert not longer.get("shared_with") and not again.get("shared_with")
