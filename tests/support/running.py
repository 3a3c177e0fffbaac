"""A pytest plugin for the quick tier, and for running tests side by side.

Tests are named here by shell patterns on their ids. A new one may also carry the marker itself.
"""

import fcntl
import fnmatch
import os
from pathlib import Path

import pytest

MARKED = {
    # `./run test --quick`: a whole job of each kind, the clients, and all that a release promised.
    "quick": (
        "tests/agreement/test_specs.py::*",
        "tests/core/test_hugging_face.py::*",
        "tests/e2e/test_api.py::*",
        "tests/e2e/test_bad_input.py::*",
        "tests/release/*",
    ),
    # These give a server a few seconds for something, so another test must not take its cores.
    "alone": (
        "*::test_a_deadline_fails_a_job_wherever_it_is",
        "*::test_a_frozen_replica_never_hangs_the_group",
        "*::test_a_hung_worker_is_replaced_until_the_retries_are_spent",
        "*::test_long_svds_and_saves_are_not_hangs",
        "*::test_retention_spares_unfinished_jobs",
    ),
}
# Each has a server, a waiting worker and PyTorch, and they take about 1 GiB together.
MOST_PROCESSES = 8


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="see ./run help")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """What `-n auto` means. With 0, the tests run in pytest's own process."""
    files = {Path(argument.split("::")[0]) for argument in config.args}
    # A file's tests share a process anyway, and only pytest's own has a terminal.
    if (len(files) == 1 and files.pop().is_file()) or config.getoption("capture") == "no":
        return 0
    # These share the machine's GPUs, or its one Slurm.
    if config.getoption("--gpu", False) or config.getoption("--cluster", False):
        return 0
    return min(len(os.sched_getaffinity(0)), MOST_PROCESSES)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # Only when every file is collected does a pattern with no match mean a renamed test.
    partial = any(config.getoption(name, None) for name in ("sanitize", "lf", "ignore"))
    whole = config.args_source == config.ArgsSource.TESTPATHS and not partial
    for marker, patterns in MARKED.items():
        for pattern in patterns:
            named = [item for item in items if fnmatch.fnmatchcase(item.nodeid, pattern)]
            if whole and not named:
                pytest.exit(f"{__file__}: no test matches {pattern}; correct it", returncode=4)
            for item in named:
                item.add_marker(marker)
    if config.getoption("--quick"):
        items[:] = [item for item in items if item.get_closest_marker("quick")]


@pytest.fixture(autouse=True)
def share_of_the_machine(request, tmp_path_factory):
    """A readers-writer lock between the processes, which a test marked `alone` takes whole."""
    if not hasattr(request.config, "workerinput"):
        yield
        return
    common = tmp_path_factory.getbasetemp().parent
    alone = request.node.get_closest_marker("alone")
    with (common / "machine.lock").open("w") as machine:
        # While a test waits here, no later one can overtake it.
        with (common / "queue.lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
