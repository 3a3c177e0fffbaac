"""The two wheels. pip builds each as it would from a git URL."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.server import ROOT


def build(project: Path, out: Path, variables: dict[str, str] | None = None) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".rankfold-", dir=out) as scratch:
        pip = (sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps")
        subprocess.check_output(
            [*pip, "--wheel-dir", scratch, project], env=os.environ | (variables or {})
        )
        (built,) = Path(scratch).iterdir()
        return built.replace(out / built.name)


def full_wheel(out: Path, variables: dict[str, str] | None = None) -> Path:
    return build(ROOT, out, variables)


def client_wheel(out: Path) -> Path:
    # Apart, because pip refuses two wheels of one name, as `dist/*.whl` would give it.
    return build(ROOT / "client/python", out / "client")
