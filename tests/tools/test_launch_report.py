"""A GPU step of `encoder-6` at batch 32, from its launches and its kernels' machine code."""

import pytest

from tests.support.harness import PROBES
from tools import launch_report
from tools.server import PROGRAMS, ROOT

LIBRARY = PROGRAMS / "librankfold_cuda.so"
MULTIPROCESSORS = 132
needs_cuda_build = pytest.mark.skipif(not LIBRARY.exists(), reason="./run build --cuda")


@pytest.fixture(scope="module")
def step():
    return launch_report.read_step(PROBES / "launch_report")


@pytest.fixture(scope="module")
def heavy(step):
    """The launches of each kernel that has over 2% of the arithmetic."""
    launches, _ = step
    least = 0.02 * sum(one.flops for one in launches)
    groups = launch_report.by_kernel(launches).items()
    return {name: own for name, own in groups if sum(one.flops for one in own) > least}


@pytest.fixture(scope="module")
def code():
    tools = launch_report.cuda_tools()
    return {sm: launch_report.read_machine_code(LIBRARY, tools, sm) for sm in ("sm_80", "sm_90")}


def test_a_step_has_at_most_300_launches_and_operators(step):
    launches, operators = step
    assert len(launches) > 50 and "aten::addmm" in operators
    assert len(launches) + len(operators) <= 300


def test_the_heavy_kernels_fill_the_card(heavy):
    assert len(heavy) >= 5
    for name, launches in heavy.items():
        most = max(one.flops for one in launches)
        # The last block has only each row's first token, and a 128th of the work.
        whole = [one for one in launches if one.flops > most / 100]
        assert len(whole) >= 5 and min(one.blocks for one in whole) >= MULTIPROCESSORS, name


@needs_cuda_build
def test_they_multiply_bf16_on_tensor_cores_and_copy_asynchronously(heavy, code):
    for kernels in code.values():
        for name in heavy:
            instructions = kernels[name].instructions
            assert "HMMA.16816.F32.BF16" in instructions, name
            assert any(one.startswith("LDGSTS") for one in instructions), name
        assert not any(one.startswith("HMMA") for one in kernels["ClipScale"].instructions)


@needs_cuda_build
def test_the_docs_have_the_current_table(step, code):
    launches, operators = step
    page = (ROOT / "docs/gpu.md").read_text()
    assert launch_report.table(launches, code["sm_90"]) in page
    assert f"{len(launches)} launches and {len(operators)} operators" in page
