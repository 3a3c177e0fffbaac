"""The Python client, against a real server."""

import json
import pickle
import socket

import datasets
import pandas as pd
import pyarrow as pa
import pytest

import rankfold
from tests.support import faults
from tests.support.harness import EXPLODING, eventually
from tests.support.harness import rankfold as command
from tests.support.links import unreliable_link
from tools.server import token_file

ENDLESS = {"training.max_steps": 10**8}
QUICK = {"method": "dense", "training.max_steps": 3}


@pytest.fixture(scope="module")
def frame(spec):
    return pd.read_json(spec.parent / "rows.jsonl", lines=True)


def test_a_run_leaves_what_the_command_leaves(shared, spec, tmp_path, capsys):
    with rankfold.Client(shared.address, progress=True) as client:
        job = client.run(spec, out=tmp_path / "python", job_id="same")
        events = list(client.events("same"))
        assert list(client.events("same", after=3)) == events[3:]
    assert "120/120" in capsys.readouterr().err
    # The command attaches, so both wrote the same spec and data.
    printed = shared.json("run", spec, "--id=same", "--out", tmp_path / "command")
    assert (job.state, job.attempt) == ("succeeded", printed["attempt"])
    assert job.result.ranks == printed["result"]["ranks"]
    assert [event.sequence for event in events] == [e["sequence"] for e in shared.events("same")]
    python, own = (
        {f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in ("python", "command")
    )
    assert python == own
    assert rankfold.__version__ == command("--version").stdout.strip()


def test_every_kind_of_table_gives_the_files_model(client, spec, frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    tables = [
        "rows.jsonl",
        frame.set_index(frame.index[::-1]),
        frame.astype({"label": "category"}),
        frame.to_dict("records"),
        pa.Table.from_pandas(frame),
        tmp_path / "rows.parquet",
        datasets.Dataset.from_pandas(frame).class_encode_column("label"),
        datasets.Dataset.from_pandas(frame).to_iterable_dataset(),
    ]
    jobs = [client.submit(spec, overrides=QUICK | {"data.train": table}) for table in tables]
    assert {tuple(job.plan.data.labels) for job in jobs} == {("c++", "prose", "python")}
    assert len({client.wait(j.job_id).result.files["model.safetensors"] for j in jobs}) == 1


def test_missing_cells_are_skipped_and_a_frame_attaches_again(client, spec, frame):
    holed = frame.assign(label=frame["label"].map({"c++": 0, "prose": 1}))
    submit = {"job_id": "holed", "overrides": QUICK | {"data.train": holed}}
    submit["overrides"]["data.max_skipped"] = 0.5
    with pytest.warns(UserWarning, match="400"):
        first, again = client.submit(spec, **submit), client.submit(spec, **submit)
    assert (first.plan.data.labels, first.plan.data.skipped_rows) == (["0", "1"], 400)
    assert first.create_time == again.create_time


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("training.epoch", 1, 'did you mean "epochs"'),
        ("training.batch_size", 0, "training.batch_size"),
        ("training.batch_size", 1.5, "whole number"),
        ("data.train", "absent.csv", "there is no file"),
        ("data.train", [], "has no rows"),
        ("data.train", [{"text": object()}], "row 1: 'text'"),
        ("data.train", datasets.DatasetDict(train=datasets.Dataset.from_dict({})), "splits"),
    ],
)
def test_bad_input_names_its_field(client, spec, key, value, complaint):
    with pytest.raises(rankfold.InputError, match=complaint) as caught:
        client.plan(spec, overrides={key: value})
    assert pickle.loads(pickle.dumps(caught.value)).fields == [key]


def test_a_job_is_steered_and_its_end_is_raised(client, spec, tmp_path):
    client.submit(spec, job_id="steered", overrides=ENDLESS | {"labels": {"team": "a b"}})
    next(event for event in client.events("steered") if event.progress)
    with pytest.raises(rankfold.InputError, match="still running"):
        client.download("steered", tmp_path)
    client.pause("steered")
    paused = eventually(lambda: list(client.jobs(states=["suspended"], labels={"team": "a b"})))
    assert [job.job_id for job in paused] == ["steered"]
    client.resume("steered")
    client.cancel("steered")
    with pytest.raises(rankfold.JobCancelledError):
        client.wait("steered")
    client.delete("steered")
    with pytest.raises(rankfold.InputError, match="JOB_NOT_FOUND"):
        client.get("steered")
    with pytest.raises(rankfold.JobFailedError) as caught:
        client.run(spec, out=tmp_path, overrides=dict(one.split("=") for one in EXPLODING))
    assert caught.value.reason == caught.value.job.error.reason == "NON_FINITE_LOSS"


def test_events_go_on_across_a_restart(start, spec):
    service = start()
    with rankfold.Client(service.address) as client:
        client.submit(spec, job_id="a", overrides=ENDLESS)
        seen = []
        for event in client.events("a"):
            seen.append(event.sequence)
            if event.progress and service.process.poll() is None:
                faults.kill_server(service)
                start(port=service.port)
            if event.resume:
                client.cancel("a")
    assert seen == list(range(1, len(seen) + 1))
    assert (event.attempt, event.state_change.state) == (2, "cancelled")


def test_transfers_outlast_their_connections(shared, spec, frame, tmp_path):
    large = {"data.train": pd.concat([frame] * 90), "data.holdout": 0.001, "model.width": 512}
    token = token_file(shared.address).read_text()
    with (
        unreliable_link(shared.port, 4 << 20) as address,
        rankfold.Client(address, token=token) as client,
    ):
        job = client.run(spec, out=tmp_path, overrides=QUICK | large)
    assert (tmp_path / "model.safetensors").stat().st_size == job.result.model_bytes > 8 << 20
    assert json.loads((tmp_path / "result.json").read_text())["train_rows"] > 100_000


def test_a_download_never_replaces_other_files(client, spec, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(rankfold.InputError, match="would be replaced"):
        client.run(spec, out=tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_a_server_that_is_out_of_reach_or_guarded_says_so(start, keys, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(rankfold.UnavailableError, match="cannot reach"):
            rankfold.Client(f"127.0.0.1:{closed.getsockname()[1]}", retry_seconds=0.3).get("a")
    with pytest.raises(rankfold.InputError, match="unencrypted"):
        rankfold.Client("trainer.invalid:7450", token="t" * 16)
    (tmp_path / "tokens").write_text(f"ci user {'t' * 16}")
    service = start(
        f"--tokens={tmp_path}/tokens",
        f"--tls-cert={keys}/server.crt",
        f"--tls-key={keys}/server.key",
    )
    for ca, token, reason in (("other", "t", "TLS_FAILED"), ("ca", "u", "UNAUTHENTICATED")):
        with pytest.raises(rankfold.NotPermittedError, match=reason):
            rankfold.Client(service.address, token=token * 16, tls_ca=keys / f"{ca}.crt").get("a")


def test_a_download_never_mixes_two_jobs_of_one_id(service, spec, tmp_path, monkeypatch):
    def train(seed):
        client.submit(spec, job_id="a", overrides={"training.max_steps": 1, "training.seed": seed})
        client.wait("a")

    def replace_the_job_first(fetch, path, bar):
        if path.name == "result.json":
            client.delete("a")
            train(2)
        return write(fetch, path, bar)

    write = rankfold._directory._write
    monkeypatch.setattr(rankfold._directory, "_write", replace_the_job_first)
    with rankfold.Client(service.address) as client:
        train(1)
        with pytest.raises(rankfold.RankfoldError, match="was replaced during the download"):
            client.download("a", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
