"""Runs the GoogleTest cases, so that one command and one report cover every test."""

import subprocess

import pytest

from tests.support.harness import PROBES


def cases():
    for program in ("service_test", "training_test", "cuda_on_host_test"):
        listing = subprocess.check_output([PROBES / program, "--gtest_list_tests"], text=True)
        names = {}
        for line in listing.splitlines():
            if not line.startswith(" "):
                suite = line.split()[0]
            else:
                # All instances of a parameterised test run together.
                name, *instance = line.split()[0].split("/")
                names[suite + name] = suite + name + "/*" * len(instance)
        assert names, f"{program} has no tests"
        for name, pattern in names.items():
            yield pytest.param(program, pattern, id=f"{program}:{name}")


@pytest.mark.parametrize(("program", "pattern"), list(cases()))
def test_cpp(program, pattern):
    done = subprocess.run(
        [PROBES / program, f"--gtest_filter={pattern}"],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[       OK ]" in done.stdout
