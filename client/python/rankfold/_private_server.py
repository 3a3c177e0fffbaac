"""A server for one call, as the command starts when none is named."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

from rankfold._client import Client
from rankfold._connection import Connection, StrPath
from rankfold._errors import InputError, RankfoldError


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


class PrivateClient(Client):
    """Has a server of its own, which ends with it, or with the thread that made it."""

    def __init__(self, progress: bool | None) -> None:
        program, variables = _find_server()
        self._progress = progress
        self._undelivered: str | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="rankfold-"))
        # A socket's path is limited to 107 bytes, which TMPDIR alone may pass.
        self._handle = os.open(self._folder, os.O_RDONLY)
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
            self._process.terminate()
            try:
                self._process.wait(5)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        os.close(self._handle)
        if self._undelivered:
            advice = self._how_to_fetch(self._undelivered)
            warnings.warn(f"The model was not saved, but is safe; {advice}", stacklevel=2)
        else:
            shutil.rmtree(self._folder)
