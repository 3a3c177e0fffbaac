"""The Kubernetes launcher, against a real API server with the shipped RBAC rules.

The test plays the Job controller and the node.
"""

import base64
import json
import shutil
import signal
import subprocess

import grpc
import pytest

from tests.support import faults
from tests.support.calls import refusal
from tests.support.harness import ENDLESS, PROBES, all_of, eventually, sets
from tests.support.kubernetes import free_ports
from tools.server import PROGRAMS, ROOT

pytestmark = pytest.mark.cluster
TWO = "--set=resources.replicas=2"
PROGRAM = {
    "rankfold-worker": PROGRAMS / "rankfold-worker",
    "rankfold-worker-cuda": PROBES / "simulated_worker",
}


class Node:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.processes = cluster, folder, {}

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", "rankfold", *arguments, **options)

    def list(self, kind):
        return json.loads(self.kubectl("get", kind, "-o=json").stdout)["items"]

    def next_job(self, previous=None):
        def whole():
            jobs = self.list("jobs")
            assert len(jobs) <= 1
            names = [
                {one["metadata"]["name"] for one in all} for all in (jobs, self.list("secrets"))
            ]
            return (
                jobs
                and jobs[0]["metadata"]["name"] != previous
                and names[0] == names[1]
                and jobs[0]
            )

        return eventually(whole)

    def add_pod(self, job, index=0):
        pod = json.loads(json.dumps(job["spec"]["template"])) | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"]["name"] = f"{job['metadata']['name']}-{index}"
        self.kubectl("create", "-f-", document=pod)
        return pod

    def set_status(self, item, **status):
        change = ("--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
        self.kubectl("patch", item["kind"], item["metadata"]["name"], *change)

    def fail_by_policy(self, job):
        assert "DisruptionTarget" in json.dumps(job["spec"]["podFailurePolicy"])
        cause = {"status": "True", "reason": "PodFailurePolicy"}
        conditions = [cause | {"type": kind} for kind in ("FailureTarget", "Failed")]
        status = {"startTime": job["metadata"]["creationTimestamp"], "conditions": conditions}
        self.set_status(job, **status)

    def variables(self, pod):
        found = {}
        for entry in pod["spec"]["containers"][0]["env"]:
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                secret = json.loads(self.kubectl("get", "secret", source["name"], "-o=json").stdout)
                entry = entry | {"value": base64.b64decode(secret["data"][source["key"]]).decode()}
            found[entry["name"]] = entry["value"]
        return found

    def run(self, pod):
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        (program,) = container["command"]
        own = {"TMPDIR": self.folder, "JOB_COMPLETION_INDEX": name[-1], "CUDA_VISIBLE_DEVICES": "0"}
        self.processes[name] = subprocess.Popen(
            [PROGRAM[program], *container["args"]], env=self.variables(pod) | own
        )
        self.set_status(pod, phase="Running", conditions=[])
        return self.processes[name]

    def collect(self, job):
        """Removes a Job's pods once the server has deleted it."""
        name = job["metadata"]["name"]
        eventually(lambda: name not in [one["metadata"]["name"] for one in self.list("jobs")])
        for pod, process in self.processes.items():
            if pod.startswith(name):
                process.wait(60)
        self.kubectl("delete", "pods", "-l", f"rankfold-attempt={name}")
        return name


@pytest.fixture(scope="module")
def account(cluster, tmp_path_factory):
    cluster.kubectl("apply", "-f", ROOT / "deploy" / "kubernetes" / "namespace.yaml")
    cluster.kubectl("apply", "--validate=strict", "-k", ROOT / "deploy" / "kubernetes" / "launcher")
    folder = tmp_path_factory.mktemp("account")
    (folder / "token").write_text(cluster.token_of("rankfold", "rankfold"))
    (folder / "namespace").write_text("rankfold")
    shutil.copy(cluster.ca, folder / "ca.crt")
    return folder


@pytest.fixture
def node(cluster, account, tmp_path):
    (tmp_path / "node").mkdir()
    node = Node(cluster, tmp_path / "node")
    yield node
    for process in node.processes.values():
        process.kill()
        process.wait()
    node.kubectl("delete", "jobs,pods,secrets", "--all", "--wait=false")


@pytest.fixture
def launch(node, start, cluster, account):
    """Starts a server with the manifest's flags for the launcher, but on loopback."""
    (workload,) = node.list("statefulsets")
    shipped = workload["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--launcher=kubernetes", "--worker-listen=0.0.0.0:7452"} <= set(shipped)
    flags = (f"--worker-listen=127.0.0.1:{free_ports(1)[0]}", f"--kubernetes-account={account}")
    host, port = cluster.url.removeprefix("https://").split(":")
    variables = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
    return lambda *more: start("--launcher=kubernetes", *flags, *more, environment=variables)


def training(service, attempt):
    eventually(
        lambda: (job := service.json("get", "a"))["attempt"] == attempt and "progress" in job
    )


def failure(reason):
    state = {"terminated": {"exitCode": 137, "reason": reason}}
    status = {"name": "worker", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    return {"phase": "Failed", "containerStatuses": [status | {"state": state}]}


def disruption(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason}]


def test_a_job_waits_runs_and_is_cleaned_up(launch, node, spec, tmp_path):
    service = launch()
    service.run("submit", spec, "--id=a", TWO)
    job = node.next_job()
    service.await_reason("a", "lacks a pod")
    target = {"kind": "Job", "name": job["metadata"]["name"], "namespace": "rankfold"}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "quota"}, "type": "Warning"}
    node.kubectl(
        "create", "-f-", document=event | {"involvedObject": target, "message": "exceeded quota"}
    )
    service.await_reason("a", "exceeded quota")
    pod = node.add_pod(job)
    assert job["spec"]["parallelism"] == 1
    assert pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2"
    assert node.variables(pod)["RANKFOLD_WORKER_TOKEN"] not in json.dumps(job)
    node.set_status(
        pod, conditions=[{"type": "PodScheduled", "status": "False", "message": "0/3 nodes"}]
    )
    service.await_reason("a", "0/3 nodes")
    assert service.json("get", "a")["waiting"]["cause"] == "cluster"

    process = node.run(pod)
    assert service.json("wait", "a")["progress"]["exchanged_bytes_per_step"] > 0
    service.run("download", "a", "--out", tmp_path / "model")
    node.collect(job)
    assert process.returncode == 0
    assert not node.list("secrets")
    assert not any(node.folder.glob("rankfold-*"))


def test_every_loss_leaves_one_attempt_and_a_stale_worker_cannot_write(launch, node, spec, api):
    service = launch("--retries=2")
    service.run("submit", spec, "--id=a", *ENDLESS)

    def attempt(number, previous):
        job = node.next_job(previous)
        process = node.run(pod := node.add_pod(job))
        training(service, number)
        return job, pod, process

    job, pod, process = attempt(1, None)
    process.kill()
    node.set_status(
        pod, reason="Evicted", conditions=disruption("TerminationByKubelet"), **failure("Error")
    )
    job, pod, process = attempt(2, node.collect(job))
    assert service.json("get", "a")["lost_workers"] == 1

    # An eviction, with and without time to save.
    node.set_status(pod, conditions=disruption("PreemptionByScheduler"))
    process.terminate()
    job, pod, process = attempt(3, node.collect(job))
    assert service.json("get", "a")["checkpoint"]["step"] > 0
    process.kill()
    node.kubectl("delete", "pod", pod["metadata"]["name"])
    node.fail_by_policy(job)
    job, pod, process = attempt(4, node.collect(job))
    assert service.json("get", "a")["lost_workers"] == 1

    # A node that is cut off, and whose worker wakes up later.
    cut_off, variables = node.processes.pop(pod["metadata"]["name"]), node.variables(pod)
    node.processes["cut off"] = cut_off
    cut_off.send_signal(signal.SIGSTOP)
    node.set_status(pod, conditions=disruption("DeletionByTaintManager"))
    job, pod, process = attempt(5, node.collect(job))
    trust = grpc.ssl_channel_credentials(variables["RANKFOLD_WORKER_CERTIFICATE"].encode())
    options = [("grpc.ssl_target_name_override", "rankfold-server"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(pod["spec"]["containers"][0]["args"][0], trust, options) as channel:
        report = api.worker.WorkerServiceStub(channel).Report
        token = [("rankfold-worker-token", variables["RANKFOLD_WORKER_TOKEN"])]
        assert (
            refusal(lambda: report(api.worker_calls.ReportRequest(), metadata=token))[1]
            == "STALE_WORKER"
        )
    cut_off.send_signal(signal.SIGCONT)
    cut_off.wait(60)

    faults.kill_server(service)
    service = launch("--retries=2")
    service.await_reason("a", "an earlier server's workers")
    job, pod, process = attempt(6, node.collect(job))
    with service.spawn("cancel", "a") as cancel:
        node.collect(job)
        cancel.communicate()
    ended = service.json("get", "a")
    assert (ended["state"], ended["lost_workers"]) == ("cancelled", 2)
    reasons = [
        change.get("reason", "") for change in all_of("state_change", service.events("a", status=3))
    ]
    assert any("TerminationByKubelet" in reason for reason in reasons)
    assert not node.list("jobs") + node.list("secrets")


def test_gpu_replicas_get_a_pod_each_and_meet_through_the_server(launch, node, spec):
    service = launch("--gpu-slots=1")
    service.run("submit", spec, "--id=a", TWO, *sets("training.max_steps=30"))
    job = node.next_job()
    assert (job["spec"]["parallelism"], job["spec"]["completionMode"]) == (2, "Indexed")
    node.run(node.add_pod(job, 1))
    service.await_reason("a", "lacks a pod")
    first = node.add_pod(job, 0)
    assert first["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    service.await_reason("a", f"pod {first['metadata']['name']}")
    node.run(first)
    progress = service.json("wait", "a")["progress"]
    assert progress["graph_replays"] == 30
    assert progress["exchanged_bytes_per_step"] > 0
    node.collect(job)


def test_a_replica_that_reports_anothers_loss_is_heard_after_the_cluster(launch, node, spec):
    service = launch("--gpu-slots=1", "--retries=0")
    service.run("submit", spec, "--id=a", TWO, *ENDLESS)
    previous = None
    for attempt, status in enumerate(({"conditions": disruption("PreemptionByScheduler")}, {}), 1):
        job = node.next_job(previous)
        pods = [node.add_pod(job, index) for index in range(2)]
        processes = [node.run(pod) for pod in pods]
        training(service, attempt)
        processes[1].kill()
        node.set_status(pods[1], **status, **failure("OOMKilled"))
        previous = node.collect(job)
    ended = service.json("wait", "a", status=1)
    assert (ended["attempt"], ended["lost_workers"]) == (2, 1)


def test_the_role_grants_little_and_a_fault_in_the_cluster_is_shown(launch, node, account, spec):
    token = (account / "token").read_text()
    for denied in (("get", "secrets"), ("create", "pods"), ("create", "jobs", "-n", "default")):
        assert (
            node.kubectl("auth", "can-i", *denied, token=token, check=False).stdout.strip() == "no"
        )
    service = launch("--kubernetes-template=absent")
    service.run("submit", spec, "--id=a")
    service.await_reason("a", '"absent" not found')
    assert service.json("cancel", "a")["state"] == "cancelled"
