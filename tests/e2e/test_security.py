"""TLS, tokens, roles, and what each credential reaches."""

import shutil
import subprocess
from pathlib import Path

import grpc
import pytest

from tests.support.calls import Code, refusal, sha256_of
from tests.support.harness import ENDLESS, eventually, rankfold, sets, token_of
from tests.support.users import TOKENS, as_, bearer, write_tokens
from tools.server import PROGRAMS

QUICK = sets("method=dense", "training.max_steps=3")


@pytest.fixture
def guarded(start, tmp_path):
    return start(f"--tokens={write_tokens(tmp_path / 'tokens')}")


def identity(keys, name):
    return f"--tls-cert={keys}/{name}.crt", f"--tls-key={keys}/{name}.key"


def test_every_call_needs_a_token_and_a_viewer_only_reads(guarded, api, connect):
    stub = connect(guarded)
    for method in api.calls.DESCRIPTOR.services_by_name["TrainingService"].methods:
        request = getattr(api.calls, method.input_type.name)()

        def call(metadata, method=method, request=request):
            sent = iter([request]) if method.client_streaming else request
            answer = getattr(stub, method.name)(sent, metadata=metadata)
            return list(answer) if method.server_streaming else answer

        for metadata in ([], [("authorization", "Bearer ")], [("authorization", TOKENS["ops"])]):
            assert refusal(lambda m=metadata: call(m))[0] == Code.UNAUTHENTICATED, method.name
        if method.name != "ListJobs":
            reads = method.name in ("GetJob", "WatchJob")
            reason = refusal(lambda: call(bearer("dashboard")))[1]
            assert reason == ("JOB_NOT_FOUND" if reads else "ROLE_TOO_LOW"), method.name
    health = ["grpcurl", "-plaintext", guarded.address, "grpc.health.v1.Health/Check"]
    assert b'"SERVING"' in subprocess.check_output(health)


def test_users_change_only_their_own_jobs(guarded, spec):
    submit = ("submit", spec, "--id=a", *ENDLESS)
    assert guarded.json(*submit, **as_("one"))["owner"] == "one"
    guarded.run(*submit, **as_("one"))
    for name in ("two", "ops"):
        assert "another owner" in guarded.run(*submit, status=2, **as_(name)).stderr
    for verb in ("cancel", "pause", "resume", "delete"):
        assert guarded.json(verb, "a", status=77, **as_("two"))["error"]["reason"] == "NOT_OWNER"
    for name in ("two", "dashboard"):
        assert not guarded.json("get", "a", **as_(name))["plan"]["data"].get("labels")
    assert guarded.json("get", "a", **as_("one"))["plan"]["data"]["labels"]
    assert len(guarded.json("list", "--owner=one", **as_("dashboard"))["jobs"]) == 1
    assert not guarded.json("list", "--owner=two", **as_("dashboard"))["jobs"]
    guarded.run("pause", "a", **as_("one"))
    guarded.run("cancel", "a", **as_("ops"))
    guarded.run("delete", "a", **as_("one"))


def test_knowing_a_hash_grants_nothing(guarded, spec, api, connect, tmp_path):
    guarded.run("run", spec, "--id=a", *QUICK, "--out", tmp_path / "model", **as_("one"))
    stub, two = connect(guarded), bearer("two")
    job = stub.GetJob(api.calls.GetJobRequest(job_id="a"), metadata=two)
    for sha256 in guarded.files():
        request = api.calls.GetFileRequest(sha256=sha256)
        assert refusal(lambda r=request: stub.GetFile(r, metadata=two))[1] == "FILE_NOT_FOUND"

    def create(inputs, pretrained=""):
        spec = {
            "task": job.plan.spec.task,
            "data": {"train": "rows.jsonl"},
            "model": {"pretrained": pretrained},
        }
        return refusal(
            lambda: stub.CreateJob(
                api.calls.CreateJobRequest(spec=spec, inputs=inputs), metadata=two
            )
        )

    assert create(job.inputs)[1:] == ("FILE_NOT_FOUND", ["data.train"])
    rows = job.inputs["rows.jsonl"]
    for claim, reason in (({}, "CHECKSUM_MISMATCH"), ({"offset": 5}, "INVALID_OFFSET")):
        chunk = api.calls.UploadFileRequest(sha256=rows, **claim)
        assert refusal(lambda c=chunk: stub.UploadFile(iter([c]), metadata=two))[1] == reason

    assert "Uploading" in guarded.run("plan", spec, **as_("two")).stderr
    model = {f"m/{name}": file.sha256 for name, file in job.result.files.items()}
    assert create(model | dict(job.inputs), "m")[1:] == ("FILE_NOT_FOUND", ["model.pretrained"])
    assert create(job.inputs, "job:a")[1] == "NOT_OWNER"
    guarded.run("download", "a", "--out", tmp_path / "two", status=77, **as_("two"))
    guarded.run("download", "a", "--out", tmp_path / "ops", **as_("ops"))
    guarded.run("predict", "job:a", spec.parent / "rows.jsonl", **as_("one"))


def test_tokens_change_without_a_restart_and_never_show(guarded, spec, api, connect, tmp_path):
    (tmp_path / "token").write_text(TOKENS["one"] + "\n")
    guarded.run("submit", spec, "--id=a", *ENDLESS, "--token-file", tmp_path / "token")
    watch = connect(guarded).WatchJob(api.calls.WatchJobRequest(job_id="a"), metadata=bearer("two"))
    next(watch)
    write_tokens(tmp_path / "tokens", ["one"])
    errors = [guarded.run("list", status=77, **as_("two")).stderr]
    assert refusal(lambda: list(watch))[0] == Code.UNAUTHENTICATED
    with (tmp_path / "tokens").open("a") as file:
        file.write(
            f"{TOKENS['ops']} in wrong order\ntwo user sha256:{sha256_of(TOKENS['two'].encode())}\n"
        )
    guarded.run("list", **as_("two"))
    errors.append(guarded.run("list", status=2, **as_(TOKENS["ops"] + " é")).stderr)
    errors.append(guarded.run("list", "--token-file", TOKENS["ops"], status=2).stderr)

    worker = eventually(lambda: guarded.worker_of("a"))
    assert any("tokens, line 2" in line["message"] for line in guarded.log_lines())
    shown = [
        guarded.log.read_text(),
        *errors,
        Path(f"/proc/{worker}/cmdline").read_text(),
        str(guarded.scrape()),
    ]
    shown += [path.read_text("latin-1") for path in guarded.state.glob("rankfold.db*")]
    for token in (*TOKENS.values(), token_of(worker)):
        assert not any(token in text for text in shown)


def test_a_withdrawn_token_ends_a_stalled_watch_too(guarded, spec, api, connect, tmp_path):
    chatty = sets("training.eval_every_steps=1", "data.holdout=0.01")
    guarded.run("submit", spec, "--id=a", *chatty, **as_("one"))
    tiny = connect(guarded, ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))
    watch = tiny.WatchJob(api.calls.WatchJobRequest(job_id="a"), metadata=bearer("two"))
    next(watch)
    guarded.run("wait", "a", **as_("one"))
    assert guarded.scrape()["rankfold_watchers"] >= 1
    write_tokens(tmp_path / "tokens", ["one"])
    eventually(lambda: guarded.scrape()["rankfold_watchers"] == 0)


def test_a_workers_token_covers_only_its_own_attempt(service, spec, api, monkeypatch):
    service.run("submit", spec, "--id=other", *QUICK)
    model = service.json("wait", "other")["result"]["files"]["model.safetensors"]
    service.run("submit", spec, "--id=a", *ENDLESS)
    metadata = [("rankfold-worker-token", token_of(service.await_training("a")))]
    monkeypatch.chdir(service.state / "scratch")
    with grpc.insecure_channel("unix:workers.sock") as channel:
        stub = api.worker.WorkerServiceStub(channel)
        read = api.calls.GetFileRequest(sha256=model["sha256"])
        finish = api.worker_calls.FinishRequest(result={"files": {"model.safetensors": model}})
        assert refusal(lambda: list(stub.ReadInput(read, metadata=metadata)))[1] == "NOT_OWNER"
        assert refusal(lambda: stub.Finish(finish, metadata=metadata))[1] == "NOT_OWNER"
        assert (
            refusal(lambda: stub.Claim(api.worker_calls.ClaimRequest(), metadata=metadata))[1]
            == "STALE_WORKER"
        )
        report = api.worker_calls.ReportRequest()
        stub.Report(report, metadata=metadata)
        service.run("pause", "a")
        service.run("resume", "a")
        service.await_training("a", attempt=2)
        assert refusal(lambda: stub.Report(report, metadata=metadata))[1] == "STALE_WORKER"


def test_a_job_runs_over_tls_whose_certificate_can_be_renewed(start, spec, keys, tmp_path):
    def install(name):
        for kind in ("crt", "key"):
            shutil.copy(keys / f"{name}.{kind}", tmp_path / f"own.{kind}")

    install("server")
    service = start(*identity(tmp_path, "own"), f"--tokens={write_tokens(tmp_path / 'tokens')}")
    trust = f"--tls-ca={keys}/ca.crt"
    service.run("run", spec, *QUICK, "--out", tmp_path / "model", trust, **as_("one"))
    service.run("list", trust, status=77)
    assert "--tls-ca" in service.run("list", "--retry-seconds=0", status=75, **as_("one")).stderr
    for wrong in ("--tls", f"--tls-ca={keys}/other.crt"):
        assert (
            service.json("list", wrong, status=77, **as_("one"))["error"]["reason"] == "TLS_FAILED"
        )
    rankfold("list", trust, f"--server=localhost:{service.port}", status=77, **as_("one"))

    install("other")
    renewed = [
        PROGRAMS / "rankfold",
        "list",
        "--server",
        service.address,
        f"--tls-ca={keys}/other.crt",
    ]
    eventually(lambda: subprocess.run(renewed, capture_output=True, **as_("one")).returncode == 0)


def test_mutual_tls_names_the_user(start, spec, keys):
    service = start(*identity(keys, "server"), f"--tls-client-ca={keys}/ca.crt")
    trust = f"--tls-ca={keys}/ca.crt"
    assert (
        service.json("submit", spec, "--id=a", *ENDLESS, trust, *identity(keys, "one"))["owner"]
        == "one"
    )
    service.run("cancel", "a", trust, *identity(keys, "two"), status=77)
    for flags in ((), identity(keys, "other")):
        done = subprocess.run(
            [
                PROGRAMS / "rankfold",
                "list",
                "--server",
                service.address,
                trust,
                "--retry-seconds=0",
                *flags,
            ],
            capture_output=True,
        )
        assert done.returncode in (75, 77)
        assert not done.stdout


def test_unsafe_or_broken_settings_stop_the_server_before_it_listens(keys, tmp_path):
    tokens = f"--tokens={write_tokens(tmp_path / 'tokens')}"
    for flags, remedy in [
        (["--listen=0.0.0.0:0"], "--insecure"),
        (["--listen=[::]:0", *identity(keys, "server")], "no authentication"),
        (["--listen=0.0.0.0:0", tokens], "no TLS"),
        (["--metrics-listen=0.0.0.0:0", "--insecure"], "--public-metrics"),
        ([f"--tls-cert={keys}/server.crt", f"--tls-key={keys}/one.key"], "is not the key of"),
        ([f"--tls-cert={keys}/server.key", f"--tls-key={keys}/server.key"], "holds no certificate"),
        ([f"--tls-client-ca={keys}/ca.crt"], "--tls-cert"),
        ([f"--tokens={tmp_path}/none"], "check --tokens"),
        (["--tokens", ""], "--tokens"),
    ]:
        command = [PROGRAMS / "rankfold-server", f"--state-dir={tmp_path}/state", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode in (1, 2)
        assert remedy in done.stderr
    assert not (tmp_path / "state").exists()


def test_a_token_leaves_the_machine_only_over_tls():
    done = rankfold("list", "--server=rankfold.invalid:1", status=2, **as_("one"))
    assert "unencrypted" in done.stderr


def test_no_name_is_taken_as_a_path(service, spec, api, connect, tmp_path):
    stub = connect(service)
    service.run("run", spec, "--id=a", *QUICK, "--out", tmp_path / "model")
    job = stub.GetJob(api.calls.GetJobRequest(job_id="a"))
    before = set(tmp_path.iterdir())
    model = "../" * 20 + str(tmp_path / "escaped-model")
    rows = str(tmp_path / "escaped.jsonl")
    inputs = {f"{model}/{name}": file.sha256 for name, file in job.result.files.items()}
    inputs[rows] = inputs[f"{model}/model/../../../escaped.safetensors"] = job.inputs["rows.jsonl"]
    named = {
        "task": job.plan.spec.task,
        "model": {"pretrained": model},
        "data": {"train": rows},
        "method": {"dense": {}},
        "training": {"max_steps": 1},
    }
    stub.CreateJob(api.calls.CreateJobRequest(spec=named, inputs=inputs, job_id="b"))
    service.run("wait", "b")
    assert set(tmp_path.iterdir()) == before
    outside = api.calls.CreateJobRequest(spec=named, inputs=inputs, job_id="../b")
    assert refusal(lambda: stub.CreateJob(outside))[2] == ["job_id"]
    upload = api.calls.UploadFileRequest(sha256="../../escaped")
    assert refusal(lambda: stub.UploadFile(iter([upload])))[1] == "INVALID_SHA256"
    archive = shutil.make_archive(tmp_path / "rows", "zip", spec.parent, "rows.jsonl")
    assert (
        "is a ZIP archive"
        in service.run("plan", spec, f"--set=data.train={archive}", status=2).stderr
    )
