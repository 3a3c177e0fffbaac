"""One owner's small plan, while another floods the server with slow plans and uploads."""

import argparse
import os
import statistics
import subprocess
import threading
import time
from pathlib import Path

from tools.bench.report import sets, verdict
from tools.bench.workload import write_many_rows
from tools.server import PROGRAMS, Server

TOKENS = {"flooder": "f" * 16, "other": "o" * 16}
FLOODING_CALLS = 6
SAMPLES = 15


def run(folder: Path, _: argparse.Namespace) -> bool:
    (folder / "tokens").write_text("".join(f"{name} user {TOKENS[name]}\n" for name in TOKENS))
    for name in ("small", "large"):
        (folder / name).mkdir(exist_ok=True)
    small = write_many_rows(folder / "small", 2000, 1)
    large = write_many_rows(folder / "large", 400_000, 1)
    rows, over = (large.parent / "train.jsonl").read_bytes(), threading.Event()

    with Server(folder, f"--tokens={folder / 'tokens'}") as server:

        def plan(owner: str, spec: Path, setting: str) -> subprocess.Popen[bytes]:
            command = [str(PROGRAMS / "rankfold"), "plan", str(spec), *sets(setting)]
            variables = {"RANKFOLD_SERVER": server.address, "RANKFOLD_TOKEN": TOKENS[owner]}
            quiet = subprocess.DEVNULL
            return subprocess.Popen(command, env=os.environ | variables, stdout=quiet, stderr=quiet)

        def median_seconds(first_size: int) -> float:
            """Each has another vocabulary, so that none is answered from the cache."""
            seconds = []
            for size in range(first_size, first_size + SAMPLES):
                start = time.perf_counter()
                if plan("other", small, f"data.vocabulary_size={size}").wait() != 0:
                    raise RuntimeError("the small plan failed")
                seconds.append(time.perf_counter() - start)
                time.sleep(0.5)
            return statistics.median(seconds)

        def flood(number: int) -> None:
            file, padding = folder / f"flood-{number}.jsonl", number
            while not over.is_set():
                # Other bytes are uploaded and read anew.
                file.write_bytes(rows + b"\n" * (padding := padding + FLOODING_CALLS))
                with plan("flooder", large, f"data.train={file}") as call:
                    while call.poll() is None and not over.wait(0.1):
                        pass
                    call.kill()

        idle = median_seconds(1000)
        threads = [threading.Thread(target=flood, args=(n,)) for n in range(FLOODING_CALLS)]
        for thread in threads:
            thread.start()
        try:
            flooded = median_seconds(1000 + SAMPLES)
        finally:
            over.set()
            for thread in threads:
                thread.join()
    print(f"A plan of 2,000 rows: {1e3 * idle:.0f} ms idle, {1e3 * flooded:.0f} ms in the flood.")
    return verdict("Within 3 times its idle time", flooded <= 3 * idle)
