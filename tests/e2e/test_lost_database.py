"""A state directory whose database has been lost, or replaced by an older one."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support import faults
from tests.support.harness import Service, eventually, sets
from tools.server import PROGRAMS

QUICK = sets("method=dense", "training.max_steps=3")


def train(service, spec, job_id, rate):
    """Returns the hashes of the model's files, by name."""
    service.run("submit", spec, "--id", job_id, *QUICK, *sets(f"optimizer.learning_rate={rate}e-3"))
    files = service.json("wait", job_id)["result"]["files"]
    return {name: file["sha256"] for name, file in files.items()}


def contents(folder):
    return {
        path: (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


@pytest.fixture(scope="module")
def crashed_state(tmp_path_factory, spec):
    """With one model. The write-ahead log still holds its job."""
    with Service(tmp_path_factory.mktemp("crashed")) as service:
        train(service, spec, "a", 1)
        faults.kill_server(service)
    return service.state


def remove(database):
    for path in database.parent.glob("rankfold.db*"):
        path.unlink()


def truncate(database):
    database.write_bytes(b"")


def scramble(database):
    remove(database)
    database.write_bytes(b"x" * 4096)


def recreate_with_sqlite(database):
    remove(database)
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM")


def recreate_with_a_server(database):
    remove(database)
    (other := database.parent.parent / "other").mkdir()
    with Service(other) as service:
        pass
    shutil.copy(service.state / "rankfold.db", database)


@pytest.mark.parametrize(
    "lose", [remove, truncate, scramble, recreate_with_sqlite, recreate_with_a_server]
)
def test_a_server_refuses_stored_files_without_their_database(start, crashed_state, tmp_path, lose):
    ignore = shutil.ignore_patterns("*.sock")
    state = shutil.copytree(crashed_state, tmp_path / "state", ignore=ignore)
    lose(state / "rankfold.db")
    state.chmod(0o750)
    before = contents(state)
    server = [PROGRAMS / "rankfold-server", "--listen=127.0.0.1:0", "--metrics-listen=off"]
    for flags in ([], ["--remove-unknown-files"]):
        done = subprocess.run(
            [*server, f"--state-dir={state}", *flags], capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 1
        assert "Restore rankfold.db from a backup" in done.stderr
        assert contents(state) == before

    for path in crashed_state.glob("rankfold.db*"):
        shutil.copy(path, state)
    start().run("download", "a", "--out", tmp_path / "model")


def test_an_older_database_costs_no_newer_file(start, spec, tmp_path):
    database = tmp_path / "state" / "rankfold.db"
    with start() as service:
        old = train(service, spec, "old", 1)
    shutil.copy(database, tmp_path / "older.db")
    with start() as service:
        earlier = service.files()
        new = train(service, spec, "new", 2)
        newer = (service.files() - earlier) | set(new.values())
    shutil.copy(database, tmp_path / "newer.db")
    assert old["config.json"] == new["config.json"], "the models share a file"

    # Neither deleting a job that shares files, nor one that made the same ones again, nor expiry.
    shutil.copy(tmp_path / "older.db", database)
    with start() as service:
        assert train(service, spec, "again", 2) == new
        for job_id in ("old", "again"):
            service.run("delete", job_id)
        eventually(lambda: old["model.safetensors"] not in service.files())
    with start("--keep-files=1s") as service:
        eventually(lambda: service.files() <= newer)
    assert service.files() == newer
    assert any("--remove-unknown-files" in line["message"] for line in service.log_lines())

    shutil.copy(database, tmp_path / "latest.db")
    shutil.copy(tmp_path / "newer.db", database)
    with start() as service:
        service.run("download", "new", "--out", tmp_path / "model")

    shutil.copy(tmp_path / "latest.db", database)
    service = start("--remove-unknown-files")
    eventually(lambda: not service.files())
