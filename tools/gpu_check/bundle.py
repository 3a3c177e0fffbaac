"""Unpacks what `./run package gpu-bundle` made, and brings its kernels up to date."""

import hashlib
import json
import os
import runpy
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import nvcc
from tools.server import ROOT

TESTS_ARCHIVE = "tests.tar.xz"
# What that holds.
DIGESTS = "sources.json"
PROBES = "probes"
TEST_PACKAGES = "test-packages"

SOURCE_FOLDERS = (
    *("client", "common", "core", "kernels", "proto", "server"),
    *("tests/kernels", "tests/simulated_gpu", "tests/support"),
)
KERNELS = "kernels/cuda"
# The worker includes this one too.
KERNELS_INTERFACE = f"{KERNELS}/cuda_passes.h"


class BundleError(Exception):
    pass


def source_digests() -> dict[str, str]:
    return {
        str(path.relative_to(ROOT)): hashlib.sha256(path.read_bytes()).hexdigest()
        for folder in SOURCE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cc", ".h", ".proto")
    }


def unpack(bundle: Path, folder: Path) -> None:
    wheels = list(bundle.glob("*.whl"))
    if len(wheels) != 1 or not (bundle / TESTS_ARCHIVE).exists():
        raise BundleError(f"{bundle} is not a whole bundle; run `./run package gpu-bundle`")
    with zipfile.ZipFile(wheels[0]) as wheel:
        for entry in wheel.infolist():
            Path(wheel.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o777)
    with tarfile.open(bundle / TESTS_ARCHIVE) as tests:
        tests.extractall(folder, filter="data")


def changed_kernels(folder: Path) -> list[str]:
    """Refuses other changes, since the results would be taken for those of the new code."""
    built, now = json.loads((folder / DIGESTS).read_text()), source_digests()
    changed = sorted({name for name, _ in built.items() ^ now.items()})
    for name in changed:
        if not name.startswith(f"{KERNELS}/") or name == KERNELS_INTERFACE:
            raise BundleError(
                f"{name} has changed since the bundle was made, and only {KERNELS} can be "
                "rebuilt here; run `./run package gpu-bundle`"
            )
    return changed


def rebuild_kernels(folder: Path, architecture: str) -> None:
    """For one architecture, such as "90", with this machine's nvcc."""
    compiler = os.environ.get("NVCC") or shutil.which("nvcc")
    if not compiler:
        raise BundleError("a kernel has changed, and nvcc is not on PATH; add it, or set NVCC")
    common = [compiler, f"-ccbin={os.environ.get('CXX', 'c++')}", f"-arch=sm_{architecture}"]

    def run(*arguments: str | Path) -> None:
        done = subprocess.run([*common, *arguments], cwd=ROOT, capture_output=True, text=True)
        if done.returncode != 0:
            raise BundleError(f"the kernels could not be rebuilt:\n{done.stdout}{done.stderr}")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:

        def compile_source(source: Path) -> Path:
            made = Path(scratch, f"{source.name}.o")
            run(*nvcc.FLAGS, "-Xcompiler=-fPIC", "-I.", source, "-o", made)
            return made

        objects = list(pool.map(compile_source, (ROOT / KERNELS).glob("*.cu.cc")))
        library = folder / "rankfold_programs/lib/rankfold/librankfold_cuda.so"
        # The worker brings PyTorch's own CUDA runtime.
        run("--shared", "--cudart=none", "--cudadevrt=none", *objects, "-o", library)


def environment(folder: Path) -> dict[str, str]:
    """In which the tests use the unpacked programs."""
    launcher = runpy.run_path(str(folder / "rankfold_programs/__init__.py"))
    try:
        variables: dict[str, str] = launcher["environment"]()
    except launcher["WrongTorchError"] as error:
        raise BundleError(str(error)) from None
    return variables | {
        "RANKFOLD_TEST_PROGRAMS": str(launcher["PROGRAMS"]),
        "RANKFOLD_TEST_PROBES": str(folder / PROBES),
    }
