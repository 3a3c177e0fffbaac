"""Runs the built rankfold-server on loopback ports."""

import os
import socket
import subprocess
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = Path(os.environ.get("RANKFOLD_TEST_PROGRAMS", ROOT / "dist" / "bin"))


def token_file(address: str) -> Path:
    """Where a server at this numeric address keeps the token that it has generated."""
    return Path.home() / ".rankfold" / "tokens" / socket.gethostname() / address


class Server:
    """A server whose state and log are in `folder`. It answers once this is constructed."""

    def __init__(
        self,
        folder: Path,
        *flags: str,
        host: str = "127.0.0.1",
        port: int = 0,
        programs: Path = PROGRAMS,
        environment: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        self.log = folder / "server.log"
        self.state = folder / "state"
        command = [
            *wrapper,
            str(programs / "rankfold-server"),
            f"--listen={host}:{port}",
            "--metrics-listen=127.0.0.1:0",
            f"--state-dir={self.state}",
            *flags,
        ]
        variables = {**os.environ, **(environment or {})}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=variables
            )
        assert self.process.stdout is not None
        with self.process.stdout as output:
            lines = [output.readline(), output.readline()]
        if not lines[1].startswith("listening on "):
            self.stop()
            raise RuntimeError(f"rankfold-server did not start:\n{self.log.read_text()}")
        self.metrics_url, self.address = (line.split()[-1] for line in lines)

    def scrape(self, path: str = "/metrics") -> dict[str, float]:
        """Values by series, such as 'rankfold_jobs{state="running"}'."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.metrics_url.replace("/metrics", path), timeout=60) as response:
            lines = response.read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(value) for series, value in pairs}

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(timeout=40)
        finally:
            self.process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
