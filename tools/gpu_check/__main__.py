"""Runs the tests that need a GPU, then times and profiles real jobs. See docs/gpu.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools.gpu_check import bundle, suites
from tools.gpu_check.report import Report
from tools.gpu_check.simulation import simulated_environment, simulated_programs
from tools.gpu_check.timings import Timings
from tools.server import ROOT

# With room to stop the last part within 8 minutes.
SECONDS = 450
# Against dense PyTorch: the least speed at each batch size, and the most memory.
SPEED_TARGETS = {32: 2, 128: 4}
MEMORY_TARGET = 0.1
PARTS = ("kernels", "jobs", "timings")


def find_card() -> tuple[str, str] | None:
    """The first GPU's name and architecture, such as "90"."""
    status, lines = subprocess.getstatusoutput(
        "nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader"
    )
    if status != 0 or not lines:
        return None
    name, capability = lines.splitlines()[0].rsplit(", ", 1)
    return name, capability.replace(".", "")


def time_jobs(folder: Path, gpu: bool, report: Report) -> None:
    programs = folder / "rankfold_programs/bin"
    command = programs / "rankfold"
    work = folder / "timings"
    work.mkdir()
    environment = {}
    if not gpu:
        probes = folder / bundle.PROBES
        programs = simulated_programs(work, programs, probes, probes / "simulated_worker")
        environment = simulated_environment(programs)
    timings = Timings(work, programs, command, environment, gpu, report)
    timings.run()
    for batch, target in SPEED_TARGETS.items() if gpu else ():
        name = f"at batch {batch}, {target}x dense PyTorch's speed in {MEMORY_TARGET}x its memory"
        with report.part(name):
            speed, memory = timings.against_dense(batch)
            met = speed >= target and memory <= MEMORY_TARGET
            report.check(name, "" if met else f"it is {speed:.2f}x in {memory:.3f}x")


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="./run gpu-check", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="tiny jobs on the simulated GPU")
    parser.add_argument("--only", choices=PARTS, action="append", help="run only this part")
    parser.add_argument("--bundle", type=Path, default=ROOT / "dist/gpu", help="its folder")
    arguments = parser.parse_args()
    gpu = not arguments.cpu
    card = find_card() if gpu else ("A simulated GPU, whose figures mean nothing", "90")
    if card is None:
        parser.error("nvidia-smi lists no GPU; use --cpu to try the check without one")

    start = time.monotonic()
    report = Report(SECONDS)
    with tempfile.TemporaryDirectory(prefix="rankfold-") as scratch:
        folder = Path(scratch)
        try:
            bundle.unpack(arguments.bundle, folder)
            os.environ.update(bundle.environment(folder))
            if changed := bundle.changed_kernels(folder):
                print(f"Rebuilding the kernels, for {', '.join(changed)}", flush=True)
                bundle.rebuild_kernels(folder, card[1])
        except bundle.BundleError as error:
            return f"gpu-check: {error}"
        print(f"{card[0]}; {next(arguments.bundle.glob('*.whl')).name}", flush=True)
        runners = (suites.check_kernels, suites.check_jobs, time_jobs)
        for name, run in zip(PARTS, runners, strict=True):
            if name in (arguments.only or PARTS):
                print(f"\n{name.capitalize()}", flush=True)
                with report.part(name):
                    run(folder, gpu, report)
    print(f"\n{len(report.failures)} failed, in {time.monotonic() - start:.0f} s")
    for name in report.failures:
        print(f"  {name}")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
