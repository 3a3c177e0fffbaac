"""Makes the repository's root a Python project: the client, with the programs inside."""

import os
import re
import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import tomli
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).resolve().parents[2]
CLIENT = ROOT / "client/python"


class ClientMetadata(MetadataHookInterface):  # type: ignore[misc]
    """The client's, and the one version of PyTorch whose C++ interface the workers match."""

    def update(self, metadata: dict[str, Any]) -> None:
        client = tomli.loads((CLIENT / "pyproject.toml").read_text())["project"]
        (version,) = re.findall(
            r'^__version__ = "(.+)"', (CLIENT / "rankfold/__init__.py").read_text(), re.MULTILINE
        )
        # The suffix also makes pip replace a client that was installed alone.
        metadata["version"] = f"{version}+torch{torch_version()}"
        metadata["dependencies"] = [*client["dependencies"], f"torch=={torch_version()}"]
        for key in ("classifiers", "optional-dependencies", "requires-python"):
            metadata[key] = client[key]


class Programs(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("compiled programs cannot be editable; use `pip install .`")
        runpy.run_path(str(CLIENT / "generate.py"), run_name="__main__")
        self._scratch = tempfile.TemporaryDirectory()
        # pip's PYTHONPATH is for its own Python, not for the toolchain's.
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        first_build = not (ROOT / "bazel-out").exists()
        try:
            command = ["package", "programs", "--out", self._scratch.name]
            subprocess.run([ROOT / "run", *command], env=variables, check=True)
        finally:
            # pip deletes its clone, which would leave Bazel's server and gigabytes behind.
            if first_build:
                subprocess.run([ROOT / "run", "bazel", "clean", "--expunge"], env=variables)
        Path(self._scratch.name, "torch-version").write_text(torch_version())
        build_data["force_include"][self._scratch.name] = "rankfold_programs"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-manylinux_2_28_x86_64"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def torch_version() -> str:
    default = (ROOT / "tools/env/torch-version").read_text().strip()
    return os.environ.get("RANKFOLD_TORCH") or default
