"""Packs what ./run has built, and prints where each package is."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from tools.package.archive import archive, install
from tools.package.gpu_bundle import gpu_bundle
from tools.package.layout import lay_out
from tools.package.wheels import client_wheel, full_wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind")
    parser.add_argument("flavour", choices=("cpu", "cuda"))
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    out: Path = arguments.out
    cuda = arguments.flavour == "cuda"
    packers: dict[str, Callable[[], Path | None]] = {
        "wheel": lambda: full_wheel(out),
        "client": lambda: client_wheel(out),
        "archive": lambda: archive(out, cuda),
        "gpu-bundle": lambda: gpu_bundle(out),
        "programs": lambda: lay_out(out, cuda=True, with_torch=False),
        "install": lambda: install(out, cuda),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        print(packers[arguments.kind]() or out)
    except OSError as error:
        sys.exit(f"run: {error}; choose a folder that you can write in, with a few GB free")


if __name__ == "__main__":
    main()
