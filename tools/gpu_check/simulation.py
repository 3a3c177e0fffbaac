"""A server's programs, with stand-ins for the driver and for the GPU's worker."""

import os
import shutil
from pathlib import Path


def simulated_programs(folder: Path, programs: Path, probes: Path, worker: Path | None) -> Path:
    """Fills `folder`/bin, unless that is done."""
    own = folder / "bin"
    if own.exists():
        return own
    own.mkdir()
    # A server looks for its workers beside its own file.
    shutil.copy(programs / "rankfold-server", own)
    (folder / "lib").symlink_to(programs.parent / "lib")
    for name in ("rankfold-worker", "rankfold-jinja"):
        (own / name).symlink_to(programs / name)
    (own / "libnvidia-ml.so.1").symlink_to(probes / "simulated_nvml.so")
    if worker:
        (own / "rankfold-worker-cuda").symlink_to(worker)
    return own


def simulated_environment(own: Path, cards: str = "GPU-large", faults: str = "") -> dict[str, str]:
    libraries = filter(None, [str(own), os.environ.get("LD_LIBRARY_PATH")])
    return {
        "LD_LIBRARY_PATH": ":".join(libraries),
        "CUDA_VISIBLE_DEVICES": cards,
        "SIMULATED_FAULTS": faults,
        "RANKFOLD_NO_GPU": "",
    }
