"""Times real jobs, beside dense PyTorch, and profiles a step."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.gpu_check.report import Report
from tools.gpu_check.workloads import Spec, Workloads
from tools.server import ROOT, Server

SECONDS_FOR_A_JOB = 90
KERNELS_SHOWN = 12


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{1e3 * self.seconds:.2f} ms a step, {self.peak_bytes / 2**20:,.0f} MiB"


class Timings:
    def __init__(
        self,
        folder: Path,
        programs: Path,
        command: Path,
        environment: Mapping[str, str],
        gpu: bool,
        report: Report,
    ) -> None:
        self._folder = folder
        self._programs = programs
        self._command = command
        self._environment = environment
        self._gpu = gpu
        self._report = report
        self._workloads = Workloads(folder, full_size=gpu)
        self._measured: dict[str, Measured] = {}
        self._plans: dict[str, Any] = {}
        self._servers = 0

    def run(self) -> None:
        """The figures that matter most come first."""
        workloads = self._workloads
        small, usual, large = workloads.batches
        for batch in (usual, large, small):
            name = f"encoder-6, batch {batch}, bf16_mixed"
            self._time(name, workloads.encoder(batch, "bf16_mixed"))
            self._time_dense(f"dense PyTorch, batch {batch}", name)
            self._compare(name, f"dense PyTorch, batch {batch}")
        self._profile(workloads.encoder(usual, "bf16_mixed"))
        self._time(f"encoder-6, batch {usual}, fp32", workloads.encoder(usual, "fp32"))
        name = f"encoder-6, batch {usual}, without graphs"
        self._time(name, workloads.encoder(usual, "bf16_mixed", graphs=False))
        self._compare(f"encoder-6, batch {usual}, bf16_mixed", name)
        for precision in ("bf16_mixed", "collage_light", "collage_plus"):
            self._time(f"llama-60m, {precision}", workloads.llama(precision))
        for precision in ("collage_light", "collage_plus"):
            self._compare(f"llama-60m, {precision}", "llama-60m, bf16_mixed")
        self._time("llama-60m, comera", workloads.llama("bf16_mixed", comera=True))
        model = self._folder / "roberta-model"
        self._time("RoBERTa's shapes, dense", workloads.roberta(), model)
        self._time("RoBERTa's shapes, low_rank_lr", workloads.forward_only(model))
        self._compare("RoBERTa's shapes, low_rank_lr", "RoBERTa's shapes, dense")
        self._time("dlrm-large", workloads.dlrm())

    def _train(self, spec: Spec, out: Path | None = None, **variables: str) -> tuple[Any, Any]:
        """The job and its `gpu_check`. Its own server takes any hung worker with it."""
        seconds = self._report.seconds_left(SECONDS_FOR_A_JOB)
        self._servers += 1
        home = self._folder / f"server-{self._servers}"
        home.mkdir()
        file = self._folder / "spec.json"
        file.write_text(json.dumps(spec))
        environment = {**self._environment, **variables}
        with Server(home, "--retries=0", programs=self._programs, environment=environment) as one:

            def call(*arguments: str) -> list[Any]:
                command = [str(self._command), *arguments, "--json", "--server", one.address]
                done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
                # A job that has failed says why in `get`.
                if done.returncode != 0 and arguments[0] == "submit":
                    raise RuntimeError(done.stderr or done.stdout)
                return [json.loads(line) for line in done.stdout.splitlines()]

            try:
                call("submit", str(file), "--id=a", "--set=resources.device=cuda")
                events = call("watch", "a")
                (job,) = call("get", "a")
                if out:
                    call("download", "a", f"--out={out}")
            finally:
                one.process.kill()
        if "result" not in job:
            raise RuntimeError(job["error"]["message"])
        return job, [event["gpu_check"] for event in events if "gpu_check" in event][-1]

    def _time(self, name: str, spec: Spec, out: Path | None = None) -> None:
        with self._report.part(name):
            job, check = self._train(spec, out)
            result = job["result"]
            own = self._measured[name] = Measured(
                result["step_seconds"], result["peak_memory_bytes"]
            )
            self._plans[name] = job["plan"]
            faults = [*check.get("kernel_mismatches", []), check.get("graph_mismatch", "")]
            if check["cuda_graphs"] != job["plan"]["spec"]["resources"]["cuda_graphs"]:
                faults.append("the step was not captured")
            fused = [one for one in check.get("timings", []) if one["path"] == "fused"]
            if self._gpu and fused and fused[0]["peak_bytes"] > result["estimated_memory_bytes"]:
                faults.append("the fused path takes more memory than the job's estimate")
            self._report.check(
                f"{name}: {own}, on {check['path']}", "\n".join(filter(None, faults))
            )
            rate = job["plan"]["data"]["batch_tokens"] / own.seconds
            estimate = result["estimated_memory_bytes"] / 2**20
            print(f"{'':10}{rate:,.0f} tokens a second; estimated at {estimate:,.0f} MiB")
            for trial in check.get("timings", []):
                fits = "step_seconds" in trial
                figures = Measured(trial["step_seconds"], trial["peak_bytes"]) if fits else None
                print(f"{'':10}{trial['path']}: {figures or 'does not fit'}", flush=True)

    def _time_dense(self, name: str, twin: str) -> None:
        with self._report.part(name):
            if twin not in self._plans:
                raise RuntimeError("its shapes come from that job's plan, which is missing")
            done = subprocess.run(
                [sys.executable, "-m", "tools.gpu_check.dense", "cuda" if self._gpu else "cpu"],
                input=json.dumps(self._plans[twin]),
                cwd=ROOT,
                capture_output=True,
                text=True,
                timeout=self._report.seconds_left(SECONDS_FOR_A_JOB),
            )
            if done.returncode != 0:
                raise RuntimeError(done.stderr[-2000:])
            self._measured[name] = Measured(*json.loads(done.stdout))
            self._report.check(f"{name}: {self._measured[name]}")

    def _compare(self, name: str, baseline: str) -> None:
        if not {name, baseline} <= self._measured.keys():
            return
        own, other = self._measured[name], self._measured[baseline]
        memory = (
            f", {own.peak_bytes / other.peak_bytes:.2f}x the memory" if other.peak_bytes else ""
        )
        speed = other.seconds / own.seconds
        print(f"ratio   {name}, against {baseline}: {speed:.2f}x the speed{memory}", flush=True)

    def against_dense(self, batch: int) -> tuple[float, float]:
        """The ratios of speed and of memory."""
        own = self._measured[f"encoder-6, batch {batch}, bf16_mixed"]
        dense = self._measured[f"dense PyTorch, batch {batch}"]
        return dense.seconds / own.seconds, own.peak_bytes / dense.peak_bytes

    def _profile(self, spec: Spec) -> None:
        name = f"profile of encoder-6, batch {spec['training']['batch_size']}"
        with self._report.part(name):
            file = self._folder / "profile.jsonl"
            self._train(spec, RANKFOLD_GPU_PROFILE=str(file))
            for profile in map(json.loads, file.read_text().splitlines()):
                path = profile["path"].removeprefix("PATH_").lower()
                kernels = sorted(profile["kernels"], key=lambda kernel: -kernel["seconds"])
                total = sum(kernel["seconds"] for kernel in kernels)
                launches = sum(kernel["launches"] for kernel in kernels)
                self._report.check(
                    f"{name}, on {path}: {launches:,} launches, {1e3 * total:.2f} ms",
                    "" if kernels else "the profiler saw no kernel",
                )
                for kernel in kernels[:KERNELS_SHOWN]:
                    print(
                        f"{1e3 * kernel['seconds']:15.3f} ms {kernel['seconds'] / total:4.0%} "
                        f"{kernel['launches']:5}x  {kernel['name'][:110]}"
                    )
