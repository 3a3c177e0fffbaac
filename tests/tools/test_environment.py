import subprocess
import sys


def test_grpc_can_be_imported_after_pytorch():
    subprocess.run([sys.executable, "-c", "import torch, grpc"], check=True)
