"""The server under load: many stored jobs and watchers, a quick start, and no growth."""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tools.bench.report import print_heading, run_json, verdict
from tools.sample_text import write_rows
from tools.server import PROGRAMS, ROOT, Server
from tools.stubs import generate, open_channel

STORED_JOBS = 10_000
WATCHERS = 500
ROUNDS = 6
WINDOW_SECONDS = 10
FINISHED_JOBS = 1000


class Bench:
    """Calls a server whose data is tokenised already. Jobs are variants of one spec."""

    def __init__(self, folder: Path, server: Server, channel: Any, api: Any) -> None:
        self.folder, self.server, self.api, self.calls = folder, server, api, api.calls
        self.stub = api.Stub(channel)
        command = (PROGRAMS / "rankfold", "run", folder / "job.json", "--server", server.address)
        run_json(*command, "--id=first", "--json", "--out", folder / "model", "--overwrite")

        self.template = self.get("first")

    def get(self, job_id: str) -> Any:
        return self.stub.GetJob(self.calls.GetJobRequest(job_id=job_id))

    def create(self, job_id: str, steps: int, **optimizer: float) -> None:
        spec, inputs = self.template.plan.spec, self.template.inputs
        request = self.calls.CreateJobRequest(spec=spec, inputs=inputs, job_id=job_id)
        request.spec.training.max_steps = request.spec.training.eval_every_steps = steps
        request.spec.optimizer.MergeFrom(type(spec.optimizer)(**optimizer))
        self.stub.CreateJob(request)

    def cancel(self, job_id: str) -> None:
        self.stub.CancelJob(self.calls.CancelJobRequest(job_id=job_id))

    def events(self, job_id: str) -> Iterator[Any]:
        for response in self.stub.WatchJob(self.calls.WatchJobRequest(job_id=job_id)):
            if response.HasField("event"):
                yield response.event

    def await_step(self, job_id: str, step: int = 1) -> Any:
        return next(event for event in self.events(job_id) if event.progress.step >= step)


@contextmanager
def serving(folder: Path, name: str, api: Any, *flags: str) -> Iterator[Bench]:
    (folder / name).mkdir()
    with (
        Server(folder / name, *flags) as server,
        open_channel(server.address) as channel,
    ):
        yield Bench(folder, server, channel, api)


@contextmanager
def watched(bench: Bench, job_id: str) -> Iterator[None]:
    after = bench.await_step(job_id, bench.get(job_id).progress.step).sequence
    arguments = (bench.folder, bench.server.address, job_id, after, WATCHERS)
    command = [sys.executable, "-m", "tools.bench.watchers", *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout is not None
        process.stdout.readline()
        if bench.server.scrape()["rankfold_watchers"] < WATCHERS:
            sys.exit("The watchers did not connect.")
        yield
        if int(process.communicate()[0] or 0) < WINDOW_SECONDS / 2:
            sys.exit("The watchers missed events.")


def speed(bench: Bench, job_id: str, latencies: list[float] | None) -> float:
    """Steps a second of wall time over one window. With `latencies`, it times GetJob meanwhile."""
    before = bench.await_step(job_id, bench.get(job_id).progress.step + 1)
    end = time.monotonic() + WINDOW_SECONDS
    while time.monotonic() < end:
        time.sleep(random.expovariate(50))
        if latencies is not None:
            start = time.perf_counter()
            bench.get(f"stored-{random.randrange(STORED_JOBS)}")
            latencies.append(time.perf_counter() - start)
    # A short window may end before the next report.
    latest = max(bench.get(job_id).progress.step, before.progress.step + 1)
    after = bench.await_step(job_id, latest)
    seconds = (after.time.ToNanoseconds() - before.time.ToNanoseconds()) / 1e9
    return float((after.progress.step - before.progress.step) / seconds)


def load(bench: Bench) -> list[bool]:
    bench.create("running", 10**8)
    for index in range(STORED_JOBS):
        bench.create(f"stored-{index}", 10)
        bench.cancel(f"stored-{index}")
    latencies: list[float] = []
    quiet, busy = [speed(bench, "running", None)], []
    for _ in range(ROUNDS):
        with watched(bench, "running"):
            busy.append(speed(bench, "running", latencies))
        quiet.append(speed(bench, "running", None))
    bench.cancel("running")
    # Against the quiet windows on both sides, so that the machine's drift cancels.
    losses = [1 - 2 * own / (quiet[i] + quiet[i + 1]) for i, own in enumerate(busy)]
    median, p99 = (1e3 * statistics.quantiles(latencies, n=100)[i] for i in (49, 98))
    print(f"With {STORED_JOBS:,} stored jobs and {WATCHERS} watchers, one of them stalled:")
    print(f"  GetJob, {len(latencies):,} calls: median {median:.1f} ms, p99 {p99:.1f} ms")
    rounds = ", ".join(f"{loss:.1%}" for loss in losses)
    print(f"  The job slows by {statistics.mean(losses):.1%} ({rounds})")
    return [
        verdict("GetJob's p99 under 20 ms", p99 < 20),
        verdict("A running job slows by under 10%", statistics.mean(losses) < 0.1),
    ]


def start(bench: Bench) -> list[bool]:
    times = []
    for index in range(10):
        # For the next worker to be ready.
        time.sleep(3)
        begun = time.perf_counter()
        bench.create(f"start-{index}", 10**8)
        bench.await_step(f"start-{index}")
        times.append(time.perf_counter() - begun)
        bench.cancel(f"start-{index}")
    print(
        "From CreateJob to the first step's event: "
        f"median {statistics.median(times):.3f} s, worst of 10 {max(times):.3f} s"
    )
    return [verdict("Submit to first step under 0.5 s", max(times) < 0.5)]


def footprint(server: Server) -> dict[str, float]:
    # For the pool to fill, and the last calls to close.
    time.sleep(3)
    process = Path(f"/proc/{server.process.pid}")
    resident = re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())
    return {
        "MiB": int(resident[0]) / 1024,
        "descriptors": len(list((process / "fd").iterdir())),
        "threads": len(list((process / "task").iterdir())),
        "series": len(server.scrape()),
    }


def growth(bench: Bench) -> list[bool]:
    samples, outcomes = [], Counter[str]()
    for first in range(0, FINISHED_JOBS, 100):
        names = [f"job-{index}" for index in range(first, first + 100)]
        # In every ten, one fails and one is cancelled as it trains.
        for index, name in enumerate(names):
            rate = {"learning_rate": 100.0, "weight_decay": 100.0} if index % 10 == 3 else {}
            bench.create(name, 10**8 if index % 10 in (3, 7) else 3, **rate)
        for index, name in enumerate(names):
            if index % 10 == 7:
                bench.await_step(name)
                bench.cancel(name)
            *_, last = bench.events(name)
            outcomes[bench.api.Job.State.Name(last.state_change.state)] += 1
        samples.append(footprint(bench.server))
        figures = ", ".join(f"{value:.4g} {key}" for key, value in samples[-1].items())
        print(f"After {first + 100:>4} jobs: {figures}", flush=True)
    print(dict(outcomes))
    # The first hundred warm the caches and the thread pools up.
    early, late = samples[1:5], samples[-4:]
    return [
        verdict(
            f"The last four samples' most {key} within 10% of the second to fifth's",
            max(sample[key] for sample in late) <= 1.1 * max(sample[key] for sample in early),
        )
        for key in ("MiB", "descriptors", "series")
    ]


def run(folder: Path, arguments: argparse.Namespace) -> bool:
    write_rows(folder / "rows.jsonl", characters=60, rows_per_kind=400)
    spec = {
        "task": "text_classification",
        "data": {"train": "rows.jsonl", "holdout": 0.02},
        "method": {"comera": {"target_ratio": 1}},
        "training": {"max_steps": 3},
        "resources": {"threads": 1, "device": "cpu"},
    }
    (folder / "job.json").write_text(json.dumps(spec))
    print_heading("The default model, encoder-small with CoMERA", spec)
    api = generate(folder)
    met = []
    for part, slots in ((start, 1), (load, 1), (growth, 2)):
        if not arguments.only or part.__name__ in arguments.only:
            with serving(folder, part.__name__, api, f"--cpu-slots={slots}") as bench:
                met += part(bench)
    return bool(met) and all(met)
