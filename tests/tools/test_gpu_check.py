import subprocess
import sys

from tools.server import ROOT


def test_the_standalone_check_builds_and_passes_on_the_stand_ins():
    done = subprocess.run(
        [sys.executable, "-m", "tools.gpu_check", "--cpu"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    # Thirteen kernels and the graphs, with each kind of operand.
    assert done.stdout.count("ok     ") == 28
    assert "| 1 | bf16 |" in done.stdout
