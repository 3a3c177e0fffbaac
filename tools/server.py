"""Runs the built rankfold-server on loopback ports."""

import subprocess
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "dist" / "bin"


class Server:
    """A server whose state and log are in `folder`. It answers once this is constructed."""

    def __init__(self, folder: Path, *flags: str, port: int = 0, programs: Path = PROGRAMS) -> None:
        self.log = folder / "server.log"
        self.state = folder / "state"
        command = [
            str(programs / "rankfold-server"),
            f"--listen=127.0.0.1:{port}",
            "--metrics-listen=127.0.0.1:0",
            f"--state-dir={self.state}",
            *flags,
        ]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        assert self.process.stdout is not None
        with self.process.stdout as output:
            lines = [output.readline(), output.readline()]
        if not lines[1].startswith("listening on "):
            self.stop()
            raise RuntimeError(f"rankfold-server did not start:\n{self.log.read_text()}")
        self.metrics_url, self.address = (line.split()[-1] for line in lines)

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(timeout=30)
        finally:
            self.process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
