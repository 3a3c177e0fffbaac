import json
import re
import subprocess
import time
import urllib.request
from pathlib import Path

from tools.server import PROGRAMS, ROOT, Server

PROBES = ROOT / "bazel-bin" / "tests"
ENDLESS = ("--set", "training.max_steps=100000000")


def command(*arguments):
    return [str(PROGRAMS / "rankfold"), *map(str, arguments)]


def rankfold(*arguments, status=0, **options):
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stderr
    return done


def write_spec(folder, **spec):
    (folder / "job.json").write_text(json.dumps({"resources": {"threads": 1}} | spec))
    return folder / "job.json"


def predictions(service, model, file):
    return [json.loads(line) for line in service.run("predict", model, file).stdout.splitlines()]


def eventually(condition):
    """Returns the condition's first true value. The deadline only stops a hang."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Service(Server):
    """A real server, driven through the real command."""

    @property
    def port(self):
        return int(self.address.rsplit(":", 1)[1])

    def run(self, *arguments, **options):
        return rankfold(*arguments, "--server", self.address, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments):
        return subprocess.Popen(
            command(*arguments, "--server", self.address),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def events(self, job_id, *arguments, status=0):
        lines = self.run("watch", job_id, "--json", *arguments, status=status).stdout
        return [json.loads(line) for line in lines.splitlines()]

    def await_training(self, job_id, attempt=1):
        """Returns the process id of the job's worker, once that has taken a step."""

        def training():
            job = self.json("get", job_id)
            return job["attempt"] == attempt and "progress" in job

        eventually(training)
        return int(re.findall(rf"job {job_id} runs on process (\d+)", self.log.read_text())[-1])

    def scrape(self, path="/metrics"):
        """Values by series, such as 'rankfold_jobs{state="running"}'."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.metrics_url.replace("/metrics", path), timeout=60) as response:
            lines = response.read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {series: float(value) for series, value in pairs}
