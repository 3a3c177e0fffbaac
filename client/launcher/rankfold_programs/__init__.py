"""Starts the compiled programs in this folder on the libraries of the installed PyTorch."""

import importlib.util
import os
import runpy
import signal
import sys
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = HERE / "bin"
# The major version that rankfold-worker-cuda is linked to.
CUDA = "13"


class WrongTorchError(Exception):
    pass


def environment() -> dict[str, str]:
    """This process's variables, with those that the programs need."""
    wanted = (HERE / "torch-version").read_text()
    # Importing PyTorch would take seconds.
    found = importlib.util.find_spec("torch")
    folder = Path(found.origin).parent if found and found.origin else None
    about = runpy.run_path(str(folder / "version.py")) if folder else {"__version__": "none"}
    if not folder or about["__version__"].partition("+")[0] != wanted:
        raise WrongTorchError(
            f"this Rankfold is built for PyTorch {wanted}, and {sys.executable} has "
            f"{about['__version__']}; run `pip install torch=={wanted}`, or install Rankfold "
            "again from its repository with RANKFOLD_TORCH set to your version"
        )
    folders = [str(path) for path in (folder / "lib", *folder.parent.glob("nvidia/*/lib"))]
    if earlier := os.environ.get("LD_LIBRARY_PATH"):
        folders.append(earlier)
    variables = os.environ | {"LD_LIBRARY_PATH": ":".join(folders)}
    # Jinja2 comes with PyTorch.
    variables.setdefault("RANKFOLD_PYTHON", sys.executable)
    if (about["cuda"] or "").partition(".")[0] != CUDA:
        # The server would otherwise keep jobs waiting for a worker that cannot start.
        variables["RANKFOLD_NO_GPU"] = (
            f"PyTorch {about['__version__']} is not built for CUDA {CUDA}; install one that is"
        )
    return variables


def start(name: str) -> None:
    try:
        variables = environment()
    except WrongTorchError as error:
        sys.exit(f"{name}: {error}")
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(PROGRAMS / name, [name, *sys.argv[1:]], variables)


def command() -> None:
    start("rankfold")


def server() -> None:
    start("rankfold-server")


def worker() -> None:
    start("rankfold-worker")


def cuda_worker() -> None:
    start("rankfold-worker-cuda")
