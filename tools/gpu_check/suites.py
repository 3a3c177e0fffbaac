"""Runs the tests that need a GPU, and reports each."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from tools.gpu_check.bundle import PROBES, TEST_PACKAGES
from tools.gpu_check.report import Report
from tools.server import ROOT


def run_suite(command: list[str], variables: dict[str, str], results: Path, report: Report) -> None:
    """`command` writes JUnit's XML to `results`."""
    # An interrupt lets pytest stop its servers and write what it has.
    limit = ["timeout", "--signal=INT", "--kill-after=10", str(report.seconds_left(180))]
    done = subprocess.run(
        [*limit, *command], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    before = len(report.failures)
    cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    for case in cases:
        name = case.get("name", "")
        if (skipped := case.find("skipped")) is not None:
            print(f"skipped {name}: {skipped.get('message')}")
            continue
        faults = [*case.iter("failure"), *case.iter("error")]
        report.check(name, "\n".join(str(fault.text)[-600:] for fault in faults[:2]))
    if not cases or (done.returncode != 0 and len(report.failures) == before):
        raise RuntimeError(f"exit status {done.returncode}\n{(done.stdout + done.stderr)[-2000:]}")


def check_kernels(folder: Path, gpu: bool, report: Report) -> None:
    program = str(folder / PROBES / "gpu_test")
    variables = {} if gpu else {"RANKFOLD_TEST_ON_CPU": "1"}
    results = folder / "kernels.xml"
    command = [program, "--gtest_filter=EachBackend/*", f"--gtest_output=xml:{results}"]
    run_suite(command, variables, results, report)


def check_jobs(folder: Path, gpu: bool, report: Report) -> None:
    results = folder / "jobs.xml"
    command = [sys.executable, "-m", "pytest", "tests/gpu", *(["--gpu"] if gpu else [])]
    command += ["--tb=short", "-p", "no:cacheprovider", f"--junit-xml={results}"]
    command.append(f"--basetemp={folder / 'tests'}")
    variables = {"PYTHONPATH": str(folder / TEST_PACKAGES), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run_suite(command, variables, results, report)
