import json
import os
import subprocess
import time
from pathlib import Path

from tools.server import PROGRAMS, ROOT, Server

PROBES = Path(os.environ.get("RANKFOLD_TEST_PROBES", ROOT / "bazel-bin" / "tests"))
ENDLESS = ("--set", "training.max_steps=100000000")
# Settings under which the weights overflow within a few steps.
EXPLODING = ("method=dense", "optimizer.learning_rate=100", "optimizer.weight_decay=100")
# Settings for the fixture `spec`, which need the fixture `base`.
FROM_BASE = ("model={pretrained: base}", "data.vocabulary_size=")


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


def count_gpus():
    return subprocess.getoutput("nvidia-smi --list-gpus").count("UUID: GPU")


def eventually(condition):
    """Returns the condition's first true value. The deadline only stops a hang."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def process_status(pid):
    """The state's letter, and the parent's id."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return "X", ""


def is_running(pid):
    return process_status(pid)[0] not in "ZX"


def token_of(worker):
    variables = Path(f"/proc/{worker}/environ").read_text().split("\0")
    return dict(v.split("=", 1) for v in variables if v)["RANKFOLD_WORKER_TOKEN"]


def sets(*settings):
    return [f"--set={setting}" for setting in settings]


def all_of(kind, events):
    return [event[kind] for event in events if kind in event]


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
        return self.worker_of(job_id)

    def await_reason(self, job_id, text):
        """Until the job says that it waits for this."""
        eventually(lambda: text in self.json("get", job_id).get("waiting", {}).get("message", ""))

    def log_lines(self):
        """Whole lines only, because the server may be writing one."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def worker_of(self, job_id):
        lines = [
            line for line in self.log_lines() if line.get("job_id") == job_id and "worker" in line
        ]
        return int(lines[-1]["worker"].removeprefix("process ")) if lines else None

    def workers(self):
        pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        return [pid for pid in pids if process_status(pid)[1] == str(self.process.pid)]

    def is_frozen(self):
        return process_status(self.process.pid)[0] == "T"

    def files(self):
        return {path.name for path in (self.state / "files").iterdir()}
