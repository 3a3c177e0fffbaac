"""Files that the server reads in place."""

import os
import subprocess

import grpc
import pandas as pd
import pytest

import rankfold
from tests.support.harness import eventually, write_spec
from tests.support.reviews import reviews, write_table
from tools.server import PROGRAMS

ROWS = reviews(120)
TINY = {"width": 32, "feed_forward": 32, "blocks": 1}


@pytest.fixture
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk") / "data"
    (folder / "parts").mkdir(parents=True)
    write_table(folder / "all.csv", ROWS)
    write_table(folder / "parts" / "train-0.csv", ROWS[:50])
    pd.DataFrame(ROWS[50:]).to_parquet(folder / "parts" / "train-1.parquet")
    return folder


@pytest.fixture
def service(start, root):
    """Nothing of size can be uploaded."""
    return start(f"--data-root={root}", "--max-upload=1KiB")


def job(folder, train):
    options = {"model": TINY, "method": "dense", "training": {"max_steps": 2}}
    return write_spec(folder, task="text_classification", data={"train": train}, **options)


def test_files_and_shards_train_with_no_upload_and_are_never_deleted(service, root):
    before = sorted(root.rglob("*"))
    names = ["data/all.csv", f"{root}/parts", "data/parts/train-*"]
    names.append(["data/parts/train-0.csv", f"{root}/parts/train-1.parquet"])
    models = set()
    with rankfold.Client(service.address) as client:
        for number, name in enumerate(names):
            spec = job(root.parent, name)
            fingerprint = service.json("submit", spec, f"--id={number}")["fingerprint"]
            same = client.submit(spec, job_id=str(number))
            assert same.fingerprint == fingerprint
            models.add(client.wait(same.job_id).result.files["model.safetensors"].sha256)
            service.run("delete", number)
    assert len(models) == 1
    eventually(lambda: not service.files())
    assert sorted(root.rglob("*")) == before


def test_a_file_that_only_the_server_has_is_used_and_another_of_its_name_is_not(service, root):
    # The command gets another disk at that path.
    script = f'mount -t tmpfs none {root}; eval "$0"; exec "$@"'

    def plan(train, prepare="", status=0):
        command = [PROGRAMS / "rankfold", "plan", job(root.parent, train), "--server"]
        wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, prepare]
        done = subprocess.run([*wrapper, *command, service.address], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "108" in plan(f"{root}/all.csv") and "108" in plan("data/parts/*")
    other = write_table(root.parent / "other.csv", reviews(120, ("no", "yes")))
    assert "1.0 KiB on this server" in plan("data/all.csv", f"cp {other} {root}/all.csv", status=2)


def test_no_path_leads_out(service, connect, api, root):
    secret = write_table(root.parent / "secret.csv", ROWS)
    beside = root.with_name("data-2")
    beside.mkdir()
    write_table(beside / "a.csv", ROWS)
    (root / "link.csv").symlink_to(secret)
    (root / "up").symlink_to(root.parent)
    (root / "inside.csv").symlink_to("all.csv")
    (root / "parts" / "train-2.csv").symlink_to(secret)
    os.mkfifo(root / "pipe")
    stub = connect(service)

    def find(path):
        return stub.FindFiles(api.calls.FindFilesRequest(path=str(path))).files

    def plan(reference):
        request = api.calls.ValidateJobRequest(inputs={"a": reference})
        request.spec.task, request.spec.data.train = 1, "a"
        return stub.ValidateJob(request)

    (inside,) = find(root / "inside.csv")
    assert plan(inside.reference).data.train_rows == 108
    names = ["../secret.csv", "link.csv", "up/secret.csv", "up", "u*/secret.csv", ".*/secret.csv"]
    names.append("*/.?/" * 20 + "all.csv")
    for path in (secret, beside / "a.csv", *(f"{root}/{n}" for n in [*names, "parts", "pipe"])):
        for call in (find, lambda path: plan(f"file:0:{path}")):
            with pytest.raises(grpc.RpcError, match="that it can read within a --data-root"):
                call(path)
    (root / "inside.csv").unlink()
    (root / "inside.csv").symlink_to(secret)
    with pytest.raises(grpc.RpcError, match="no link leads out"):
        plan(inside.reference)


def test_a_changed_file_is_read_again_and_is_another_job(service, connect, api, root):
    spec, file = job(root.parent, "data/all.csv"), root / "all.csv"
    service.run("submit", spec, "--id=a")
    earlier, times = connect(service).GetJob(api.calls.GetJobRequest(job_id="a")), file.stat()
    file.write_text(file.read_text().replace("bad", "sad").replace("\n", "\r\n"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert file.stat().st_size == times.st_size
    assert service.json("plan", spec)["data"]["labels"] == ["good", "sad"]
    assert "another spec" in service.run("submit", spec, "--id=a", status=2).stderr
    request = api.calls.ValidateJobRequest(spec=earlier.plan.spec, inputs=earlier.inputs)
    with pytest.raises(grpc.RpcError, match="has changed since"):
        connect(service).ValidateJob(request)
    assert service.json("wait", "a")["state"] == "succeeded"


def test_a_root_that_would_show_the_servers_own_files_is_refused(tmp_path):
    command = [PROGRAMS / "rankfold-server", f"--state-dir={tmp_path}/state"]
    cases = {".": "every user could read", "state/files": "every user", "absent": "not a folder"}
    for name, said in cases.items():
        flag = f"--data-root={tmp_path / name}"
        done = subprocess.run([*command, flag], capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and said in done.stderr
