"""The wheel and the tests' programs: what `./run gpu-check` needs beside the source tree."""

import importlib.metadata
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tools.gpu_check.bundle import DIGESTS, PROBES, TEST_PACKAGES, TESTS_ARCHIVE, source_digests
from tools.package import layout
from tools.package.archive import anonymous
from tools.package.wheels import full_wheel

PROGRAMS = [
    layout.BUILT / "tests" / name for name in ("gpu_test", "simulated_worker", "simulated_nvml.so")
]


def lay_out_tests(root: Path) -> None:
    """In the wheel's folders, without the libraries that it has."""
    libraries = root / "rankfold_programs" / layout.LIBRARIES
    libraries.mkdir(parents=True)
    shipped = layout.needs([*layout.CPU_PROGRAMS, layout.CUDA_WORKER], with_torch=False)
    for library in set(layout.needs(PROGRAMS, with_torch=False)) - set(shipped):
        layout.copy_library(library, libraries)
    for program in PROGRAMS:
        layout.copy_program(program, root / PROBES, libraries)
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore")
    pytest = f"pytest=={importlib.metadata.version('pytest')}"
    layout.output(*pip, "--no-compile", "--target", root / TEST_PACKAGES, pytest)
    (root / DIGESTS).write_text(json.dumps(source_digests()))


def gpu_bundle(out: Path) -> Path:
    with tempfile.TemporaryDirectory(prefix=".rankfold-", dir=out) as scratch:
        bundle, tests = Path(scratch, "bundle"), Path(scratch, "tests")
        # Arrow's libraries would take a third of what a test machine accepts.
        full_wheel(bundle, variables={layout.WITHOUT_ARROW: "1"})
        lay_out_tests(tests)
        with tarfile.open(bundle / TESTS_ARCHIVE, "w:xz", preset=3) as file:
            file.add(tests, ".", filter=anonymous)
        shutil.rmtree(out / "gpu", ignore_errors=True)
        return bundle.replace(out / "gpu")
