"""One row's prediction while every training slot is busy, against an idle server's."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from tools.bench.report import at_most, run_json, sets
from tools.sample_text import write_rows
from tools.server import PROGRAMS, Server

SAMPLES = 25
ROUNDS = 3
# About 2 MB, as a shrunk MiniLM is.
JOB = {
    "task": "text_classification",
    "model": {"blocks": 6, "width": 384, "heads": 12, "feed_forward": 1536},
    "data": {"train": "rows.jsonl"},
    "method": {"comera": {"order": 1, "target_bytes": 2_000_000}},
    "output": {"weights": "int8"},
    "training": {"max_steps": 20},
}


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    write_rows(folder / "rows.jsonl", characters=200, rows_per_kind=400)
    (spec := folder / "job.json").write_text(json.dumps(JOB))
    with Server(folder) as server:
        program = (str(PROGRAMS / "rankfold"), f"--server={server.address}")
        run_json(*program, "run", spec, "--out", folder / "model", "--json", "--overwrite")

        def samples() -> list[float]:
            seconds = []
            for _ in range(SAMPLES):
                time.sleep(0.1)
                start = time.perf_counter()
                subprocess.check_output(
                    [*program, "predict", folder / "model", "-"], input=b"a row"
                )
                seconds.append(time.perf_counter() - start)
            return seconds

        idle, busy = [], []
        for _ in range(ROUNDS):
            idle += samples()
            endless = ("submit", spec, "--json", *sets("training.max_steps=1000000"))
            jobs = [run_json(*program, *endless)["job_id"] for _ in range(2)]
            while "progress" not in run_json(*program, "get", jobs[0], "--json"):
                time.sleep(0.1)
            busy += samples()
            for job in reversed(jobs):
                run_json(*program, "cancel", job, "--json")
    calm, loaded = statistics.median(idle), statistics.median(busy)
    print(
        f"The whole command: {1e3 * calm:.0f} ms idle, and {1e3 * loaded:.0f} ms beside training."
    )
    print(f"The first call, which starts a worker: {1e3 * idle[0]:.0f} ms.")
    return at_most(2, loaded / calm, "the idle time")
