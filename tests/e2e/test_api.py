"""The gRPC API, through clients that know nothing of Rankfold's own."""

import hashlib
import json
import random
import re
import subprocess

import grpc
import pytest
from google.protobuf import empty_pb2

from tests.support.calls import Code, refusal
from tests.support.harness import ENDLESS
from tools.server import ROOT, token_file


@pytest.fixture
def stub(service, connect):
    return connect(service)


def test_grpcurl_works_by_reflection(service, spec):
    def grpcurl(*arguments, data="{}", headers=()):
        flags = ["-plaintext", *headers, *([] if arguments == ("list",) else ["-d", data])]
        return subprocess.check_output(["grpcurl", *flags, service.address, *arguments], text=True)

    services = grpcurl("list").split()
    assert {"rankfold.v1.TrainingService", "grpc.health.v1.Health"} <= set(services)
    assert not any("Worker" in name for name in services)
    named = '{"service": "rankfold.v1.TrainingService"}'
    assert json.loads(grpcurl("grpc.health.v1.Health/Check", data=named)) == {"status": "SERVING"}
    service.run("submit", spec, "--id=a")
    header = f"authorization: Bearer {token_file(service.address).read_text().strip()}"
    assert "STATE_SUCCEEDED" in grpcurl(
        "rankfold.v1.TrainingService/WatchJob", data='{"job_id": "a"}', headers=["-H", header]
    )
    assert not any("rankfold" in series for series in service.scrape("/healthz"))


def test_the_manuals_grpcurl_script_trains_on_a_default_server(service, tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)[1]
    rows = (f"{word} film {i},{word}\n" for i in range(50) for word in ("good", "bad"))
    (tmp_path / "reviews.csv").write_text("text,label\n" + "".join(rows))
    script = script.replace("127.0.0.1:7450", service.address)
    assert "STATE_SUCCEEDED" in subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, text=True
    )


def test_large_files_move_in_chunks_and_are_checked(stub, api):
    content = random.Random(0).randbytes(20 << 20)
    sha256 = hashlib.sha256(content).hexdigest()

    def upload(data):
        chunks = (data[at : at + (1 << 20)] for at in range(0, len(data), 1 << 20))
        return stub.UploadFile(api.calls.UploadFileRequest(data=c, sha256=sha256) for c in chunks)

    request = api.calls.GetFileRequest(sha256=sha256)
    assert refusal(lambda: upload(content[:-1]))[1] == "CHECKSUM_MISMATCH"
    assert refusal(lambda: stub.GetFile(request))[:2] == (Code.NOT_FOUND, "FILE_NOT_FOUND")
    assert upload(content) == stub.GetFile(request)
    assert stub.GetFile(request).size_bytes == len(content)


def test_a_large_model_downloads_from_an_offset(service, stub, api, spec):
    wide = ["--set=method=dense", "--set=model.width=512", "--set=training.max_steps=1"]
    service.run("submit", spec, "--id=a", *wide)
    result = service.json("wait", "a")["result"]
    assert "step_seconds" not in result

    def download(name="model.safetensors", offset=0):
        request = api.calls.DownloadArtifactRequest(job_id="a", name=name, offset=offset)
        return b"".join(chunk.data for chunk in stub.DownloadArtifact(request))

    whole = download()
    assert len(whole) == result["model_bytes"] > 8 << 20
    assert download(offset=5_000_001) == whole[5_000_001:]
    assert download(offset=len(whole)) == b""
    assert refusal(lambda: download(offset=len(whole) + 1))[0] == Code.OUT_OF_RANGE
    assert refusal(lambda: download("../rankfold.db"))[1] == "ARTIFACT_NOT_FOUND"


def test_errors_carry_reasons_and_fields(stub, api):
    def validate(inputs=None, **spec):
        return refusal(
            lambda: stub.ValidateJob(api.calls.ValidateJobRequest(spec=spec, inputs=inputs))
        )

    assert validate(training={"epochs": 0}) == (
        Code.INVALID_ARGUMENT,
        "INVALID_SPEC",
        ["task", "data.train", "training.epochs"],
    )
    # A name is only a key: the server never opens it as a path.
    named = {"task": "TASK_TEXT_CLASSIFICATION", "data": {"train": __file__}}
    assert validate(**named)[1:] == ("INVALID_SPEC", ["data.train"])
    assert validate({__file__: "0" * 64}, **named)[1:] == ("FILE_NOT_FOUND", ["data.train"])
    assert validate({__file__: __file__}, **named)[1:] == ("INVALID_SHA256", ["data.train"])


def test_lists_come_in_pages(service, stub, api, spec):
    service.run("submit", spec, "--id=0", *ENDLESS)
    job = stub.GetJob(api.calls.GetJobRequest(job_id="0"))
    for name in "1234":
        stub.CreateJob(
            api.calls.CreateJobRequest(spec=job.plan.spec, inputs=job.inputs, job_id=name)
        )

    def page(**request):
        return stub.ListJobs(api.calls.ListJobsRequest(**request))

    pages = [page(page_size=2)]
    while pages[-1].next_page_token:
        pages.append(page(page_size=2, page_token=pages[-1].next_page_token))
    assert ["".join(job.job_id for job in each.jobs) for each in pages] == ["43", "21", "0"]
    assert page(page_size=5).next_page_token == ""
    assert refusal(lambda: page(page_size=-1))[2] == ["page_size"]
    assert refusal(lambda: page(page_token="?"))[2] == ["page_token"]
    assert len(service.json("list", "--limit=3")["jobs"]) == 3

    def watch(after):
        return stub.WatchJob(api.calls.WatchJobRequest(job_id="4", after_sequence=after))

    service.await_training("0")
    quiet = watch(1)
    assert [next(quiet).waiting.position for _ in range(2)] == [4, 4], "at once, and as a heartbeat"
    assert refusal(lambda: next(watch(2)))[2] == ["after_sequence"]


@pytest.mark.parametrize("token", ["", "0" * 32])
def test_the_worker_socket_needs_a_live_token(service, api, monkeypatch, token):
    monkeypatch.chdir(service.state / "scratch")
    with grpc.insecure_channel("unix:workers.sock") as channel:
        claim = api.worker.WorkerServiceStub(channel).Claim
        metadata = [("rankfold-worker-token", token)]
        assert refusal(lambda: claim(empty_pb2.Empty(), metadata=metadata))[1] == "STALE_WORKER"
