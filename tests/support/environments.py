"""Programs that only some tests need."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tools.server import ROOT


def installed(pins):
    """Installs a list from tools/env, once, and returns the folder of its programs."""
    script = 'source tools/env/setup.sh && install_environment "$0"'
    prefix = subprocess.check_output(["bash", "-c", script, pins], cwd=ROOT, text=True)
    return Path(prefix.strip(), "bin")


def virtual_environment(folder, *requirements, torch=False):
    """One that sees nothing of this checkout. Returns the folder of its programs.

    With `torch`, it borrows the build's copy of PyTorch's wheel, which saves gigabytes.
    """
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    if torch:
        (site,) = folder.glob("lib/*/site-packages")
        (site / "torch.pth").write_text(os.environ["RANKFOLD_TORCH_PREFIX"])
    if not requirements:
        return folder / "bin"
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install"]
    environment = os.environ | {"PYTHONPATH": ""}
    subprocess.run([*pip, "--quiet", "--no-compile", *requirements], env=environment, check=True)
    return folder / "bin"


def with_wheels(pins, folder):
    """Installs a list from tools/env, and returns variables under which it comes first."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder, "-r", ROOT / "tools/env" / pins], check=True)
    return os.environ | {"PYTHONPATH": str(folder)}


def run_script(*arguments):
    return subprocess.check_output([ROOT / "run", *arguments], text=True)


def without_environment(*folders):
    """A wrapper that hides `folders`, where the machine allows a private mount."""
    mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(folder))} && " for folder in folders)
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts}exec "$@"', "sh"]
    allowed = subprocess.run([*hide, "true"]).returncode == 0
    return ["env", "-i", "PATH=/usr/bin:/bin", *(hide if allowed else [])]
