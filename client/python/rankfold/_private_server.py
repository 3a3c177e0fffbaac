"""A server for one call, as the command starts when none is named."""

import hashlib
import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

from rankfold._client import Client, Overrides
from rankfold._connection import Connection, StrPath
from rankfold._errors import InputError, RankfoldError
from rankfold._spec import SpecLike
from rankfold.types import Job


def _find_server() -> tuple[str, dict[str, str] | None]:
    """The program and its environment. A notebook's PATH often lacks what pip has installed."""
    if importlib.util.find_spec("rankfold_programs"):
        import rankfold_programs

        try:
            variables = rankfold_programs.environment()
        except rankfold_programs.WrongTorchError as error:
            raise InputError(str(error), "INVALID_SERVER") from None
        return str(rankfold_programs.PROGRAMS / "rankfold-server"), variables
    if program := shutil.which("rankfold-server"):
        return program, None
    raise InputError(
        "no server is named, and rankfold-server is not on PATH; install it, "
        "pass server='HOST:PORT', or set RANKFOLD_SERVER",
        "INVALID_SERVER",
    )


def _open_folder(key: bytes) -> tuple[Path, int]:
    """The same one for the same key, unless another user or another call has it."""
    import fcntl

    digest = hashlib.sha256(b"%d %b" % (os.geteuid(), key)).hexdigest()
    known = Path(tempfile.gettempdir(), f"rankfold-{digest[:16]}")
    with suppress(OSError):
        known.mkdir(0o700, exist_ok=True)
        handle = os.open(known, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        status = os.fstat(handle)
        with suppress(OSError):
            if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return known, handle
        os.close(handle)
    folder = Path(tempfile.mkdtemp(prefix="rankfold-"))
    return folder, os.open(folder, os.O_RDONLY)


class PrivateClient(Client):
    """Has a server of its own, which ends with it, or with the thread that made it.

    If this process is killed, the server saves its job, and one with the same `key` goes on.
    """

    def __init__(self, key: bytes, progress: bool | None) -> None:
        program, variables = _find_server()
        self._progress = progress
        self._undelivered: str | None = None
        self._folder, self._handle = _open_folder(key)
        # Until that is taken up, an error must not cost its checkpoints.
        self._has_earlier_job = (self._folder / "state").exists()
        # A socket's path is limited to 107 bytes, which TMPDIR alone may pass.
        address = f"unix:/proc/{os.getpid()}/fd/{self._handle}/server.sock"
        # Not Client's own, whose token and TLS settings are meant for another server.
        self._connection = Connection(address, None, "", insecure=False, retry_seconds=5)
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._start(program, variables, address)
        except BaseException:
            self.close()
            raise

    def _start(self, program: str, variables: dict[str, str] | None, address: str) -> None:
        log = self._folder / "server.log"
        flags = ("--listen", address, "--metrics-listen", "off", "--private")
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [program, *flags, "--state-dir", self._folder / "state"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=variables,
                # Ctrl-C is for the caller to handle.
                start_new_session=True,
            )
        while b"listening on " not in log.read_bytes():
            if self._process.poll() is not None:
                said = log.read_text(errors="replace")
                raise RankfoldError(f"the private server did not start:\n{said}", "INTERNAL")
            time.sleep(0.01)

    def submit(
        self, spec: SpecLike, *, job_id: str | None = None, overrides: Overrides = None
    ) -> Job:
        for earlier in list(self.jobs()):
            if earlier.state != "cancelled":
                try:
                    job = super().submit(spec, job_id=earlier.job_id, overrides=overrides)
                    self._has_earlier_job = False
                    return self.resume(job.job_id) if job.state == "failed" else job
                except InputError as error:
                    if error.reason != "JOB_ID_TAKEN":
                        raise
            # The data has changed since, perhaps by mistake.
            if earlier.result:
                raise InputError(
                    "this call has made a model of other data, which it could not save; "
                    f"{self._how_to_fetch(earlier.job_id)}, and then delete that state directory",
                    "OUTPUT_EXISTS",
                )
            self.plan(spec, overrides=overrides)
            with suppress(InputError):
                self.cancel(earlier.job_id)
            list(self.events(earlier.job_id))
            self.delete(earlier.job_id)
        self._has_earlier_job = False
        return super().submit(spec, job_id=job_id, overrides=overrides)

    def download(self, job_id: str, out: StrPath, *, overwrite: bool = False) -> Path:
        self._undelivered = job_id
        path = super().download(job_id, out, overwrite=overwrite)
        self._undelivered = None
        return path

    def _how_to_fetch(self, job_id: str) -> str:
        return (
            f"start `rankfold-server --state-dir {self._folder / 'state'}` "
            f"and call Client('localhost:7450').download({job_id!r}, FOLDER)"
        )

    def close(self) -> None:
        super().close()
        if self._process:
            # An orderly stop ends the worker before its folder is removed.
            self._process.send_signal(signal.SIGINT)
            try:
                self._process.wait(5)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        if self._undelivered:
            advice = self._how_to_fetch(self._undelivered)
            warnings.warn(f"The model was not saved, but is safe; {advice}", stacklevel=2)
        elif not self._has_earlier_job:
            shutil.rmtree(self._folder)
        os.close(self._handle)
