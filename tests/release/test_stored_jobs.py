"""Today's server on the state directory of each release."""

import hashlib

import pytest

from tests.support.harness import all_of
from tests.support.releases import RELEASES, each_job, recorded

EXIT_CODES = {"succeeded": 0, "failed": 1, "cancelled": 3}


def assert_kept(now, then, at=""):
    """JSON may gain keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{at}.{key}"
            assert_kept(now[key], value, f"{at}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), at
        for index, item in enumerate(then):
            assert_kept(now[index], item, f"{at}[{index}]")
    else:
        assert now == then, at


def assert_ends_as_if_undisturbed(service, job_id):
    result = service.json("wait", job_id)["result"]
    expected = recorded(service.state.parent, job_id, "undisturbed")
    for key in ("steps", "dense_parameters", "target_met", "train_rows", "eval_rows"):
        assert result[key] == expected[key]
    assert result["files"].keys() >= expected["files"].keys()
    # Another processor rounds differently. tools/compare_builds.py compares the bytes on one.
    assert result["parameters"] == pytest.approx(expected["parameters"], rel=0.02)
    for key in expected.keys() & {"eval", "initial_eval"}:
        # Calibrating a click model changes its loss, but not the order of its scores.
        figure = "auc" if "auc" in expected[key] else "loss"
        # In BF16, rounding swaps some of the few pairs of scores, which are nearly equal.
        coarse = figure == "auc" and result["spec"]["precision"] == "bf16"
        wanted = pytest.approx(expected[key][figure], rel=2e-3, abs=0.03 if coarse else 0)
        assert result[key][figure] == wanted


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_jobs_are_listed_and_read_as_they_were(release, start, tmp_path):
    release.unpack(tmp_path)
    service = start()
    listed = {job["job_id"] for job in service.json("list")["jobs"]}
    assert listed == {job_id for ids in release.contents.values() for job_id in ids}
    for job_id in listed - set(release.contents["queued"]):
        assert_kept(service.json("get", job_id), recorded(tmp_path, job_id, "job"), job_id)
    for option, ids in [
        ("--state=suspended", release.contents["paused"]),
        ("--label=team=a", ["cancelled"]),
    ]:
        assert {job["job_id"] for job in service.json("list", option)["jobs"]} == set(ids)
    service.run("report", *listed, "--out", tmp_path / "all.html")
    assert all(job_id in (tmp_path / "all.html").read_text() for job_id in listed)


@each_job("succeeded", "ended_otherwise")
def test_an_ended_job_has_its_events_and_a_report(release, job_id, upgrade, tmp_path):
    service = upgrade(release)
    events = recorded(service.state.parent, job_id, "events")
    status = EXIT_CODES[events[-1]["state_change"]["state"]]
    assert_kept(service.events(job_id, status=status), events)
    service.run("report", job_id, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert job_id in page and (status != 0 or "<svg" in page)


@each_job("succeeded")
def test_a_model_downloads_with_the_bytes_that_it_had(release, job_id, upgrade, tmp_path):
    service = upgrade(release)
    service.run("download", job_id, "--out", tmp_path)
    now, then = (
        {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
        for folder in (tmp_path, service.state.parent / "models" / job_id)
    )
    assert now == then and "model.safetensors" in now


@each_job("paused")
def test_a_paused_job_goes_on_from_its_checkpoint(release, job_id, upgrade):
    service = upgrade(release)
    service.run("resume", job_id)
    assert_ends_as_if_undisturbed(service, job_id)
    events, earlier = service.events(job_id), recorded(service.state.parent, job_id, "events")
    assert_kept(events[: len(earlier)], earlier)
    assert all_of("resume", events) == [{"step": release.contents["paused"][job_id]}]


@each_job("queued")
def test_a_queued_job_runs(release, job_id, upgrade):
    service = upgrade(release)
    assert_ends_as_if_undisturbed(service, job_id)
    resumed = [event["step"] > 0 for event in all_of("resume", service.events(job_id))]
    assert resumed == [True] * (release.contents["queued"][job_id] == "has a checkpoint")


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_retried_submit_attaches_to_the_releases_job(release, upgrade):
    service = upgrade(release)
    folder = service.state.parent
    job = service.json("submit", folder / "bert-comera.json", "--id=bert-comera")
    assert job["create_time"] == recorded(folder, "bert-comera", "job")["create_time"]
