"""Each limit of a server gives a clear refusal, and slow clients harm no one."""

import gzip

import grpc
import pytest

from tests.support.calls import Code, refusal
from tests.support.harness import ENDLESS, eventually, sets


def test_a_full_queue_refuses_only_new_jobs(start, spec):
    service = start("--max-queue=2")
    for name in "ab":
        service.run("submit", spec, "--id", name, *ENDLESS)
    assert service.json("submit", spec, status=75)["error"]["reason"] == "QUEUE_FULL"
    service.run("submit", spec, "--id=b", *ENDLESS)
    service.scrape("/readyz")
    service.run("cancel", "b")
    service.run("submit", spec)


def test_watchers_are_counted_until_they_leave(start, spec, api, connect):
    service = start("--max-watchers=2")
    service.run("submit", spec, "--id=a", *ENDLESS)
    watches = [connect(service).WatchJob(api.calls.WatchJobRequest(job_id="a")) for _ in range(2)]
    for watch in watches:
        next(watch)
    assert service.json("wait", "a", status=75)["error"]["reason"] == "TOO_MANY_WATCHERS"
    watches[0].cancel()
    eventually(lambda: service.scrape()["rankfold_watchers"] == 1)


def test_the_rate_is_limited_and_the_command_waits_its_turn(start, spec, api, connect):
    service = start("--max-rate=2")
    stub = connect(service)
    refused = refusal(lambda: [stub.ListJobs(api.calls.ListJobsRequest()) for _ in range(1000)])
    assert refused[:2] == (Code.RESOURCE_EXHAUSTED, "RATE_LIMITED")
    service.run("submit", spec)


def test_an_upload_past_the_limit_is_refused_whether_announced_or_not(start, spec, api, connect):
    service = start("--max-upload=2KiB")
    chunk = api.calls.UploadFileRequest
    for chunks in ([chunk(size_bytes=2049)], [chunk(data=bytes(1025), sha256="0" * 64)] * 2):
        assert refusal(lambda c=chunks: connect(service).UploadFile(iter(c)))[1] == "FILE_TOO_LARGE"
    assert "may have 2.0 KiB" in service.run("submit", spec, status=2).stderr
    assert not service.files()
    assert not any((service.state / "uploads").iterdir())


@pytest.mark.parametrize(("first", "encoding"), [(b"", ""), (b"\xff\n", "windows-1252")])
def test_a_file_that_unpacks_without_end_is_refused(service, spec, tmp_path, first, encoding):
    member = gzip.compress((b" " * 9999 + b"\n") * 1000)
    rows = tmp_path / "rows.txt.gz"
    rows.write_bytes(gzip.compress(b"some text\n" + first) + member * 1000)
    task = sets("task=causal_lm", f"data.train={rows}", f"data.encoding={encoding}")
    assert "100 times its size" in service.run("plan", spec, *task, status=2).stderr


def test_specs_are_bounded_in_size_and_depth(service, spec, api, connect, tmp_path):
    for text, complaint in {
        "task: " + "[" * 20000: "nested too deeply",
        "#" * 70000: "larger than 64.0 KiB",
        "data: &self {train: *self}": "takes a single value",
    }.items():
        (tmp_path / "job.yaml").write_text(text)
        assert complaint in service.run("plan", tmp_path / "job.yaml", status=2).stderr
    for field, request in {
        "spec": {"data": {"train": "x" * 9000}},
        "inputs": {"x" * 300_000: ""},
    }.items():
        call = api.calls.CreateJobRequest(**{field: request})
        assert refusal(lambda c=call: connect(service).CreateJob(c))[2] == [field]


def test_a_stalled_watcher_holds_nothing_up_and_misses_nothing(service, spec, api, connect):
    service.run(
        "submit", spec, "--id=a", "--set=training.eval_every_steps=1", "--set=data.holdout=0.01"
    )
    # The job's events are many times this window.
    tiny = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    watch = connect(service, *tiny).WatchJob(api.calls.WatchJobRequest(job_id="a"))
    seen = [next(watch)]
    stored = service.events("a")
    assert service.scrape()["rankfold_watchers"] >= 1
    seen += watch
    assert watch.code() == grpc.StatusCode.OK
    sequences = [response.event.sequence for response in seen if response.HasField("event")]
    assert sequences == [event["sequence"] for event in stored]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--launcher=slurm"], "needs --worker-listen"),
        (["--worker-listen=127.0.0.1:1"], "no effect with --launcher local"),
        (["--launcher=slurm", "--worker-listen=127.0.0.1:0"], "write HOST:PORT"),
        (["--launcher=kubernetes", "--worker-listen=127.0.0.1:1"], "this is no pod"),
    ],
)
def test_a_launchers_flags_are_checked(start, monkeypatch, flags, complaint):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(RuntimeError, match=complaint):
        start(*flags)
