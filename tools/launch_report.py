"""Prints the table of docs/gpu.md: what a GPU step launches, computed without a GPU.

It needs `./run build --cuda` and `./run bazel build //tests:launch_report`.
"""

import json
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tools.server import PROGRAMS, ROOT

# An H100's multiprocessor. The driver adds 1 KiB to each block's shared memory.
REGISTERS = 65536
SHARED_BYTES = 228 << 10
WARPS = 64

# Such as Attend<unsigned short, 32, false>, from the compiler's name for a kernel.
KERNEL = re.compile(r"(?:anonymous namespace\)|\{anonymous\})::(\w+(?:<[^>]*>)?)")


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    flops: int
    bytes: int


@dataclass(frozen=True)
class MachineCode:
    registers: int
    instructions: frozenset[str]


def short_name(name: str) -> str:
    """The same for GCC's and for the demangler's spelling."""
    found = KERNEL.search(name)
    if found is None:
        raise ValueError(f"{name} is not a kernel's name")
    name = re.sub(r"short unsigned int|unsigned short", "bf16", found[1])
    # Those of AdamUpdate are enumerators, which the two spell differently.
    return name.partition("<")[0] if "Format" in name else name


def read_step(probe: Path) -> tuple[list[Launch], list[str]]:
    """Rankfold's launches, and LibTorch's operators."""
    step = json.loads(subprocess.check_output([probe]))
    launches = [Launch(**one | {"kernel": short_name(one["kernel"])}) for one in step["launches"]]
    return launches, step["operators"]


def read_machine_code(library: Path, tools: Path, architecture: str) -> dict[str, MachineCode]:
    """`tools` is the folder of cuobjdump. Of kernels with one name, it keeps the largest."""

    def dump(option: str) -> str:
        command = [f"{tools}/cuobjdump", option, f"-arch={architecture}", str(library)]
        text = subprocess.check_output(command, env={"PATH": str(tools)})
        return subprocess.check_output(["c++filt"], input=text).decode()

    usage = dict(re.findall(r"Function (.*):\n\s*REG:(\d+)", dump("--dump-resource-usage")))
    kernels: dict[str, MachineCode] = {}
    for part in dump("--dump-sass").split("Function : ")[1:]:
        name, _, code = part.partition("\n")
        own = MachineCode(
            int(usage[name]), frozenset(re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]+)", code))
        )
        known = kernels.get(short_name(name), own)
        kernels[short_name(name)] = max(own, known, key=lambda one: one.registers)
    return kernels


def resident_warps(launch: Launch, registers: int) -> int:
    warps = launch.threads // 32
    # A warp's registers come in units of 256, from one of four files.
    by_registers = REGISTERS // 4 // (-(-registers // 8) * 256) * 4 // warps
    by_memory = SHARED_BYTES // (launch.shared_bytes + 1024)
    return warps * min(by_registers, by_memory, WARPS // warps, 32)


def by_kernel(launches: list[Launch]) -> dict[str, list[Launch]]:
    """Those with the most arithmetic first."""
    groups = defaultdict(list)
    for launch in launches:
        groups[launch.kernel].append(launch)
    return dict(sorted(groups.items(), key=lambda pair: -sum(one.flops for one in pair[1])))


def table(launches: list[Launch], code: dict[str, MachineCode]) -> str:
    lines = [
        "| Kernel | Launches | GFLOP | MB | Blocks | Registers | Shared KiB | Occupancy |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for name, own in by_kernel(launches).items():
        largest = max(own, key=lambda one: (one.flops, one.bytes))
        registers = code[name].registers
        lines.append(
            f"| `{name}` | {len(own)} | {sum(one.flops for one in own) / 1e9:.2f} "
            f"| {sum(one.bytes for one in own) / 1e6:.1f} | {largest.blocks:,} | {registers} "
            f"| {largest.shared_bytes / 1024:.0f} "
            f"| {resident_warps(largest, registers) / WARPS:.0%} |"
        )
    return "\n".join(lines)


def cuda_tools() -> Path:
    script = "source tools/env/setup.sh && activate_cuda && echo $RANKFOLD_CUDA_PREFIX/bin"
    return Path(subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).strip())


def main() -> None:
    launches, operators = read_step(ROOT / "bazel-bin/tests/launch_report")
    code = read_machine_code(PROGRAMS / "librankfold_cuda.so", cuda_tools(), "sm_90")
    print(f"{len(launches)} launches and {len(operators)} operators\n")
    print(table(launches, code))


if __name__ == "__main__":
    main()
