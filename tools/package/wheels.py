"""The two wheels. pip builds each as it would from a git URL."""

import sys
import tempfile
from pathlib import Path

from tools.package.layout import output
from tools.server import ROOT


def build(project: Path, out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".rankfold-", dir=out) as scratch:
        pip = (sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps")
        output(*pip, "--wheel-dir", scratch, project)
        (built,) = Path(scratch).iterdir()
        return built.replace(out / built.name)


def full_wheel(out: Path) -> Path:
    return build(ROOT, out)


def client_wheel(out: Path) -> Path:
    # Apart, because pip refuses two wheels of one name, as `dist/*.whl` would give it.
    return build(ROOT / "client/python", out / "client")
