"""Random kills, cancels, pauses and repeated submissions. For longer: --chaos-jobs=200."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import grpc

from tests.support import faults
from tests.support.calls import Code
from tests.support.harness import eventually, sets

FINAL = {"SUCCEEDED", "CANCELLED"}
# No job here has a cause to fail.
NEXT = {
    "PENDING": {"RUNNING", "SUSPENDED", "CANCELLED"},
    "RUNNING": {"PENDING", "SUSPENDING", "CANCELLING", "SUCCEEDED"},
    "SUSPENDING": {"SUSPENDED", "RUNNING", "CANCELLING", "SUCCEEDED"},
    "SUSPENDED": {"PENDING", "CANCELLED"},
    "CANCELLING": {"CANCELLED"},
}
WEIGHTS = {
    "submit": 30,
    "repeat": 12,
    "cancel": 5,
    "pause": 12,
    "resume": 16,
    "kill_worker": 14,
    "kill_server": 3,
    "drain": 2,
}
FLAGS = ("--cpu-slots=2", "--retries=100")


def retried(call):
    deadline = time.monotonic() + 300
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            # A restart may come between reading the token and sending it.
            passing = (Code.UNAVAILABLE, Code.CANCELLED, Code.UNAUTHENTICATED)
            if error.code() not in passing or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Chaos:
    """The seed fixes the choices. Where each one lands depends on the machine's timing too."""

    def __init__(self, start, connect, api, seed, pool):
        self.start, self.api, self.pool = start, api, pool
        self.random = random.Random(seed)
        self.service = start(*FLAGS)
        quick = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
        self.stub = connect(self.service, *quick)
        self.requests, self.answers, self.watches = {}, [], {}
        self.cancelled, self.paused = set(), set()

    def create(self, request):
        job = retried(lambda: self.stub.CreateJob(request))
        return job.job_id, job.create_time.ToNanoseconds()

    def follow(self, job_id):
        events = []

        def read():
            request = self.api.calls.WatchJobRequest(job_id=job_id, after_sequence=len(events))
            for response in self.stub.WatchJob(request):
                if response.HasField("event"):
                    events.append(response.event)

        while True:
            with suppress(grpc.RpcError):
                read()
                return events
            time.sleep(0.1)
            if self.stub is None:
                return events

    def unfinished(self):
        return [name for name, watch in self.watches.items() if not watch.done()]

    def order(self, verb, job_id):
        request = getattr(self.api.calls, f"{verb}JobRequest")(job_id=job_id)
        try:
            retried(lambda: getattr(self.stub, f"{verb}Job")(request))
        except grpc.RpcError as error:
            assert error.code() == Code.FAILED_PRECONDITION
            return False
        return True

    def submit(self, template):
        job_id = f"job-{len(self.requests)}"
        request = self.api.calls.CreateJobRequest(
            spec=template.plan.spec, inputs=template.inputs, job_id=job_id
        )
        request.spec.scheduling.priority = self.random.choice([1, 2, 2, 3])
        self.requests[job_id] = request
        # This one races with the first, and with whatever comes next.
        self.answers.append(self.pool.submit(self.create, request))
        self.answers.append(self.pool.submit(self.create, request))
        self.answers[-1].result()
        self.watches[job_id] = self.pool.submit(self.follow, job_id)

    def act(self, action):
        job_id = self.random.choice(self.unfinished() or list(self.requests))
        if action == "repeat":
            self.answers.append(
                self.pool.submit(self.create, self.random.choice(list(self.requests.values())))
            )
        elif action == "cancel" and self.order("Cancel", job_id):
            self.cancelled.add(job_id)
            # Resuming it would start it again.
            self.paused.discard(job_id)
        elif action == "pause" and self.order("Pause", job_id):
            self.paused.add(job_id)
        elif action == "resume" and self.paused:
            job_id = self.random.choice(sorted(self.paused))
            self.order("Resume", job_id)
            self.paused.remove(job_id)
        elif action == "kill_worker":
            with suppress(ProcessLookupError, IndexError):
                os.kill(self.random.choice(self.service.workers()), signal.SIGKILL)
        elif action in ("kill_server", "drain"):
            if action == "drain":
                assert self.service.stop() == 0
            else:
                faults.kill_server(self.service)
            self.service = self.start(*FLAGS, port=self.service.port)


def check_log(api, events):
    """Returns the final state."""
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    changes = [event for event in events if event.HasField("state_change")]
    states = [api.Job.State.Name(e.state_change.state).removeprefix("STATE_") for e in changes]
    assert (states[0], changes[-1]) == ("PENDING", events[-1])
    assert states[-1] in FINAL
    assert all(after in NEXT.get(before, ()) for before, after in pairwise(states)), states
    saved = step = 0
    for event in events:
        if event.HasField("checkpoint"):
            saved = event.checkpoint.step
        elif event.HasField("resume"):
            assert event.resume.step == saved
            step = saved
        elif event.HasField("progress"):
            assert event.progress.step > step
            step = event.progress.step
    return states[-1]


def test_every_acknowledged_job_ends_exactly_once(start, connect, api, spec, request):
    count, seed = (request.config.getoption(f"--chaos-{name}") for name in ("jobs", "seed"))
    with ThreadPoolExecutor(count + 8) as pool:
        chaos = Chaos(start, connect, api, seed, pool)
        try:
            chaos.service.run(
                "submit", spec, "--id=calm", *sets("training.checkpoint_every_steps=15")
            )
            chaos.service.run("wait", "calm")
            calm = chaos.stub.GetJob(api.calls.GetJobRequest(job_id="calm"))
            done = Counter()
            chaos.submit(calm)
            while len(chaos.requests) < count or not all(done[action] for action in WEIGHTS):
                (action,) = chaos.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
                done[action] += 1
                if action != "submit":
                    chaos.act(action)
                elif len(chaos.requests) < count:
                    # A long queue would leave most jobs to run in peace at the end.
                    eventually(lambda: len(set(chaos.unfinished()) - chaos.paused) < 6)
                    chaos.submit(calm)
                time.sleep(chaos.random.uniform(0, 0.6))
            for job_id in chaos.paused:
                chaos.order("Resume", job_id)
            logs = {name: watch.result(timeout=600) for name, watch in chaos.watches.items()}
            assert len({answer.result() for answer in chaos.answers}) == count
            assert len(chaos.service.json("list", "--limit=1000000")["jobs"]) == count + 1
            for name, events in logs.items():
                assert events == chaos.follow(name), "a watcher saw what is stored"
                assert (check_log(api, events) == "CANCELLED") == (name in chaos.cancelled)
                job = chaos.stub.GetJob(api.calls.GetJobRequest(job_id=name))
                assert name in chaos.cancelled or job.result.files == calm.result.files
                chaos.order("Delete", name)
        finally:
            chaos.stub = None
    # The first job's files and result, and for an extension its rows, tokens and last checkpoint.
    eventually(lambda: len(chaos.service.files()) == len(calm.result.files) + 4)
    assert all("level" in line for line in chaos.service.log_lines())
    resumes = sum(event.resume.step > 0 for events in logs.values() for event in events)
    print(f"\n{dict(done)}: {len(chaos.cancelled)} cancelled, {resumes} resumes from a checkpoint")
