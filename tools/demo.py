"""Trains examples/demo.yaml through a real server, and leaves the data and the model."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.sample_text import write_rows
from tools.server import PROGRAMS, ROOT, Server

ROWS = "snippets.jsonl"


def is_an_earlier_demos(model: Path) -> bool:
    """Whether the folder has just what a demo left there, which another can make again."""
    try:
        result = json.loads((model / "result.json").read_text())
        return result["spec"]["data"]["train"] == ROWS and all(
            hashlib.sha256((model / name).read_bytes()).hexdigest() == file["sha256"]
            for name, file in result["files"].items()
        )
    except (OSError, ValueError, LookupError, TypeError):
        return False


def main(folder: Path, overrides: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    write_rows(folder / ROWS, characters=60, rows_per_kind=3000)
    spec = Path(shutil.copy(ROOT / "examples" / "demo.yaml", folder))
    model = folder / "model"
    print("Learning to tell Python, C++ and prose apart, from files in the build environment.")
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        print(f"Server at {server.address}, with metrics at {server.metrics_url}\n", flush=True)
        command = [str(PROGRAMS / "rankfold"), "run", str(spec), "--out", str(model)]
        if is_an_earlier_demos(model):
            command.append("--overwrite")
        status = subprocess.call([*command, "--server", server.address, *overrides])
    if status == 0:
        print("\nTry the model:")
        print(f"  ./run exec python examples/predict.py {model} 'for row in rows: print(row)'")
        print(f"To train on your own data, start from {spec}:")
        print("  dist/bin/rankfold run SPEC --out DIR")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
