"""Lays programs out with their libraries, so that they run from any folder."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.server import ROOT

BUILT = ROOT / "bazel-bin"
CPU_PROGRAMS = (
    BUILT / "client/cli/rankfold",
    BUILT / "server/rankfold-server",
    BUILT / "server/worker/rankfold-worker",
)
ARROW_READER = BUILT / "server/arrow/rankfold-arrow"
JINJA = "rankfold-jinja"
# A variable, because it has to pass through pip.
WITHOUT_ARROW = "RANKFOLD_PACKAGE_WITHOUT_ARROW"
CUDA_WORKER = BUILT / "server/worker/rankfold-worker-cuda"
CUDA_KERNELS = BUILT / "kernels/librankfold_cuda.so"
LIBRARIES = "lib/rankfold"
LICENCES = "share/licenses/rankfold"
# The worker opens the first for CPU replicas, and finds the second beside it.
MPI_LIBRARY = Path(sys.prefix, "lib/libmpi.so.12")
MPI_LAUNCHER = Path(sys.prefix, "bin/mpiexec.gforker")
# LibTorch and cuDNN open these at run time, so no header names them.
CUDA_PLUGINS = (
    "libtorch_cuda_linalg.so",
    "libcaffe2_nvrtc.so",
    "libnvrtc-builtins.so.*",
    "libcudnn_*.so.*",
)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def torch_prefix() -> Path:
    return Path(os.environ["RANKFOLD_TORCH_PREFIX"])


def arrow_prefix() -> Path:
    return Path(os.environ["RANKFOLD_ARROW_PREFIX"])


def torch_folders() -> list[Path]:
    return [torch_prefix() / "torch/lib", *sorted(torch_prefix().glob("nvidia/*/lib"))]


def needs(files: Iterable[Path], with_torch: bool) -> list[Path]:
    """The libraries that `files` load, but for glibc's and the driver's."""
    folders = [*torch_folders(), arrow_prefix() / "pyarrow", Path(sys.prefix, "lib")]
    folders.append(CUDA_KERNELS.parent)
    found = list(files)
    given = len(found)
    for file in found:
        for name in output("patchelf", "--print-needed", file).split():
            path = next((folder / name for folder in folders if (folder / name).exists()), None)
            if path and path not in found and (with_torch or torch_prefix() not in path.parents):
                found.append(path)
    return found[given:]


def copy_program(program: Path, folder: Path, libraries: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    copy = Path(shutil.copy(program, folder))
    copy.chmod(0o755)
    output(os.environ["CC"].removesuffix("gcc") + "strip", copy)
    search = f"$ORIGIN/{os.path.relpath(libraries, folder)}"
    # Unlike a RUNPATH, an RPATH also serves the libraries' own needs.
    output("patchelf", "--force-rpath", "--set-rpath", search, copy)


def copy_library(library: Path, folder: Path) -> None:
    if library == CUDA_KERNELS:
        copy_program(library, folder, folder)
        return
    copy = Path(shutil.copy(library, folder))
    # GCC's libraries are mostly debugging information.
    if library.name.startswith(("libstdc++", "libgcc_s")):
        output(os.environ["CC"].removesuffix("gcc") + "strip", "--strip-unneeded", copy)


def copy_licences(files: Sequence[Path], folder: Path) -> None:
    def describe(name: str, version: str, licence: str) -> Path:
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "ABOUT").write_text(f"{name} {version}: {licence}\n")
        return folder / name

    copied = {file.resolve() for file in files}
    environment = Path(sys.prefix).resolve()
    for record in (environment / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if copied.isdisjoint(environment / name for name in package["files"]):
            continue
        own = describe(package["name"], package["version"], package["license"])
        # The installer's cache has the texts, unless it has been cleaned.
        texts = Path(package.get("extracted_package_dir", ""), "info", "licenses")
        if texts.is_dir():
            shutil.copytree(texts, own, dirs_exist_ok=True)
    sites = [str(prefix.resolve()) for prefix in (torch_prefix(), arrow_prefix())]
    for wheel in importlib.metadata.distributions(path=sites):
        site = Path(str(wheel.locate_file("")))
        if copied.isdisjoint(site / name for name in wheel.files or ()):
            continue
        own = describe(wheel.name, wheel.version, "see the files beside this one")
        for name in wheel.files or ():
            if name.parts[0].endswith(".dist-info") and "licen" in str(name).lower():
                shutil.copy(site / name, own)


def lay_out(root: Path, cuda: bool, with_torch: bool) -> None:
    """Without PyTorch's libraries, the programs need LD_LIBRARY_PATH to name their folders."""
    programs = [*CPU_PROGRAMS, *([CUDA_WORKER] if cuda else [])]
    if WITHOUT_ARROW not in os.environ:
        programs.append(ARROW_READER)
    libraries = [MPI_LIBRARY]
    if cuda and with_torch:
        libraries += [
            path
            for folder in torch_folders()
            for pattern in CUDA_PLUGINS
            for path in folder.glob(pattern)
        ]
    libraries += needs([*programs, MPI_LAUNCHER, *libraries], with_torch)
    copy_program(MPI_LAUNCHER, root / LIBRARIES, root / LIBRARIES)
    for library in libraries:
        copy_library(library, root / LIBRARIES)
    for program in programs:
        copy_program(program, root / "bin", root / LIBRARIES)
    shutil.copy(ROOT / "client/python/rankfold/_chat_template.py", root / "bin" / JINJA)
    (root / "bin" / JINJA).chmod(0o755)
    copy_licences(libraries, root / LICENCES)
