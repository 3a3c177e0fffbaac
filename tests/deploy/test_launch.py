"""Compose, Kubernetes, systemd and the images: their files, and the server that each starts."""

import json
import re
import shlex
import shutil
import subprocess
import urllib.parse
from pathlib import Path

import pytest
import yaml

from tests.support.harness import Service
from tools.server import PROGRAMS, ROOT

DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "systemd" / "rankfold.service"
SETTINGS = {"RANKFOLD_SECRETS": "/srv/secrets", "GRAFANA_PASSWORD": "a password"}


def values_of(flags):
    return {name: value for name, _, value in (flag.partition("=") for flag in flags)}


def port_of(flags, name):
    return int(values_of(flags)[name].rsplit(":", 1)[1])


def expect_time_to_drain(flags, seconds):
    assert seconds >= int(values_of(flags)["--drain-timeout"].removesuffix("s")) + 6


@pytest.fixture
def launch(tmp_path, credentials):
    """Starts a server with these flags, but on loopback, and checks that it is guarded.

    Stand-ins take the place of the folders `state` and `secrets`, and no other may be named.
    """
    started = []

    def launch_server(flags, state, secrets):
        assert all(v.startswith((state, secrets)) for v in values_of(flags).values() if "/" in v)
        flags = [f.replace(state, str(tmp_path)).replace(secrets, str(credentials)) for f in flags]

        # The server judges the real addresses first, and then stops at this file, before it binds.
        obstacle = Path(values_of(flags)["--state-dir"], "obstacle")
        obstacle.parent.mkdir()
        obstacle.touch()
        done = subprocess.run(
            [PROGRAMS / "rankfold-server", *flags], capture_output=True, text=True, timeout=60
        )
        assert "holds other files" in done.stderr and '"warning"' not in done.stderr
        obstacle.unlink()

        own = ("--listen=", "--metrics-listen=", "--state-dir=")
        server = Service(tmp_path, *(flag for flag in flags if not flag.startswith(own)))
        started.append(server)
        trust = f"--tls-ca={credentials}/tls.crt"
        server.run("list", trust, status=77)
        assert server.json("list", trust, f"--token-file={credentials}/admin.token") == {"jobs": []}
        return server

    yield launch_server
    for server in started:
        server.stop()


@pytest.mark.parametrize(("name", "flavour"), [("Dockerfile", "cpu"), ("Dockerfile.cuda", "cuda")])
def test_an_image_starts_a_guarded_server_without_root(launch, name, flavour):
    text = (DEPLOY / "docker" / name).read_text().replace("\\\n", "")
    last = dict(re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE))
    prefix = re.search(rf"\./run install (\S+) --{flavour}$", text, re.MULTILINE)[1]
    assert last["COPY"] == f"--from=build {prefix} {prefix}" and f"PATH={prefix}/bin:" in text
    user, home = re.search(r"useradd --uid ([1-9]\d*) .* --home-dir (\S+)", text).groups()
    assert last["USER"] == f"{user}:{user}"
    assert json.loads(last["ENTRYPOINT"]) == ["rankfold-server"]
    flags = json.loads(last["CMD"])
    assert int(last["EXPOSE"]) == port_of(flags, "--listen")
    launch(flags, home, "/etc/rankfold")


@pytest.fixture
def compose(deploy_programs, tmp_path):
    def config(*files, settings=SETTINGS):
        options = [f"--file={DEPLOY / file}" for file in ("compose.yaml", *files)]
        return subprocess.run(
            [deploy_programs / "docker-compose", *options, "config", "--format=json"],
            env={"HOME": str(tmp_path), **settings},
            capture_output=True,
            text=True,
        )

    return config


def services_of(done):
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def mounts_of(service):
    return {volume["source"]: volume["target"] for volume in service["volumes"]}


@pytest.mark.parametrize("gpu", [False, True])
def test_compose_starts_a_guarded_server(compose, launch, gpu):
    service = services_of(compose(*["compose.gpu.yaml"] * gpu))["rankfold"]
    dockerfile = Path(service["build"]["context"], service["build"]["dockerfile"])
    assert ("--cuda" in dockerfile.read_text()) == ("nvidia" in str(service.get("deploy"))) == gpu
    flags, mounts = service["command"], mounts_of(service)
    assert [port["target"] for port in service["ports"]] == [port_of(flags, "--listen")]
    minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", service["stop_grace_period"]).groups(0)
    expect_time_to_drain(flags, 60 * int(minutes) + int(seconds))

    server = launch(flags, mounts["state"], mounts[SETTINGS["RANKFOLD_SECRETS"]])
    _, *shell, script = service["healthcheck"]["test"]
    shipped = f"/127.0.0.1/{port_of(flags, '--metrics-listen')} "
    assert shipped in script
    script = script.replace(
        shipped, f"/127.0.0.1/{urllib.parse.urlsplit(server.metrics_url).port} "
    )
    assert subprocess.call([*shell, script]) == 0
    assert subprocess.call([*shell, script.replace("/readyz", "/unknown")]) != 0


@pytest.mark.parametrize("missing", SETTINGS)
def test_compose_has_no_default_credentials(compose, missing):
    done = compose(settings=SETTINGS | {missing: ""})
    assert done.returncode != 0 and missing in done.stderr


def test_compose_joins_grafana_to_prometheus_and_that_to_the_server(compose):
    services = services_of(compose())
    server, prometheus, grafana = (services[name] for name in ("rankfold", "prometheus", "grafana"))
    assert {port["host_ip"] for port in prometheus["ports"] + grafana["ports"]} == {"127.0.0.1"}

    def mounted(service, target):
        (source,) = (source for source, place in mounts_of(service).items() if place == target)
        return Path(source)

    config = yaml.safe_load((mounted(prometheus, "/etc/prometheus") / "prometheus.yml").read_text())
    (scrape,) = config["scrape_configs"]
    port = port_of(server["command"], "--metrics-listen")
    assert scrape["static_configs"] == [{"targets": [f"rankfold:{port}"]}]

    provisioned = {}
    for file in mounted(grafana, "/etc/grafana/provisioning").glob("*/*.yaml"):
        provisioned |= yaml.safe_load(file.read_text())
    (source,), (provider,) = provisioned["datasources"], provisioned["providers"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == scrape["scrape_interval"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert (mounted(grafana, str(home.parent)) / home.name).exists()


def try_pod(cluster, spec, **options):
    """The API server checks a pod more closely than it does a template."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    command = ("create", "-n", "rankfold", "--dry-run=server", "-f", "-")
    return cluster.kubectl(*command, document=pod, **options)


def apply(cluster, flavour):
    cluster.kubectl("apply", "-f", DEPLOY / "kubernetes" / "namespace.yaml")
    folder = DEPLOY / "kubernetes" / flavour
    applied = cluster.json("apply", "-k", folder, "--validate=strict", "--warnings-as-errors")
    return {(item["kind"], item["metadata"]["name"]): item for item in applied["items"]}


@pytest.mark.parametrize(("flavour", "tag", "gpus"), [("base", "cpu", None), ("gpu", "cuda", "1")])
def test_kubernetes_accepts_a_guarded_server(cluster, launch, flavour, tag, gpus):
    objects = apply(cluster, flavour)
    # Deleting either would delete the models.
    assert not {"Namespace", "PersistentVolumeClaim"} & {kind for kind, _ in objects}
    workload = objects["StatefulSet", "rankfold"]["spec"]
    labels, pod = workload["template"]["metadata"]["labels"], workload["template"]["spec"]
    (container,) = pod["containers"]
    assert container["image"].endswith(f"/rankfold:{tag}")
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus

    (claim,) = (template["metadata"]["name"] for template in workload["volumeClaimTemplates"])
    pod["volumes"].append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
    try_pod(cluster, pod)
    assert "PodSecurity" in try_pod(cluster, pod | {"securityContext": {}}, check=False).stderr

    flags = container["args"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports["grpc"] == port_of(flags, "--listen")
    assert ports["metrics"] == port_of(flags, "--metrics-listen")
    for name, port in [("rankfold", "grpc"), ("rankfold-metrics", "metrics")]:
        service = objects["Service", name]["spec"]
        assert service["selector"] == labels
        assert [(p["port"], p["targetPort"]) for p in service["ports"]] == [(ports[port], port)]
    assert objects["NetworkPolicy", "rankfold"]["spec"]["podSelector"] == {"matchLabels": labels}
    expect_time_to_drain(flags, pod["terminationGracePeriodSeconds"])

    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    server = launch(flags, mounts[claim], mounts["secrets"])
    for kind in ("startup", "liveness", "readiness"):
        probe = container[f"{kind}Probe"]["httpGet"]
        assert probe["port"] == "metrics"
        assert server.scrape(probe["path"]) == {}


def test_the_documented_secrets_hold_the_files_that_the_pod_reads(cluster, credentials):
    pod = apply(cluster, "base")["StatefulSet", "rankfold"]["spec"]["template"]["spec"]
    manual = (ROOT / "docs" / "deploy.md").read_text().replace("secrets/", f"{credentials}/")
    commands = re.findall(r"^kubectl (.* create secret .*)", manual, re.MULTILINE)
    made = [cluster.json(*shlex.split(command)) for command in commands]
    (volume,) = (volume["projected"] for volume in pod["volumes"] if volume["name"] == "secrets")
    assert [s["metadata"]["name"] for s in made] == [s["secret"]["name"] for s in volume["sources"]]
    read = [flag for flag in pod["containers"][0]["args"] if "=/etc/" in flag]
    assert {Path(flag).name for flag in read} == {key for secret in made for key in secret["data"]}


def test_the_servers_account_may_do_nothing_in_the_cluster(cluster):
    apply(cluster, "base")
    token = cluster.token_of("rankfold", namespace="rankfold")
    refusal = cluster.kubectl("get", "secrets", "-n", "rankfold", token=token, check=False).stderr
    assert '"system:serviceaccount:rankfold:rankfold" cannot list' in refusal


def test_kubernetes_accepts_the_argo_steps_pod(cluster):
    apply(cluster, "base")
    workflow = yaml.safe_load((ROOT / "examples" / "pipelines" / "argo.yaml").read_text())["spec"]
    cluster.kubectl("apply", "-n", "rankfold", "-f", ROOT / "examples/pipelines/argo-account.yaml")
    account = f"--as=system:serviceaccount:rankfold:{workflow['serviceAccountName']}"
    wanted = {"group": "argoproj.io", "resource": "workflowtaskresults", "namespace": "rankfold"}
    for verb in ("create", "patch"):
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": wanted | {"verb": verb}},
        }
        command = ("create", account, "--validate=false", "-f", "-")
        assert cluster.json(*command, document=review)["status"]["allowed"]
    pod = {key: workflow[key] for key in ("securityContext", "volumes", "serviceAccountName")}
    pod["containers"] = [{"name": "main", **workflow["templates"][0]["container"]}]
    assert "created" in try_pod(cluster, pod).stdout


def test_the_unit_starts_a_guarded_server(launch):
    unit = dict(re.findall(r"^(\w+)=(.*)", UNIT.read_text().replace("\\\n", ""), re.MULTILINE))
    program, *flags = shlex.split(unit["ExecStart"])
    assert Path(program).name == "rankfold-server" and unit["User"] != "root"
    expect_time_to_drain(flags, int(unit["TimeoutStopSec"]))
    server = launch(flags, f"/var/lib/{unit['StateDirectory']}", "/etc/rankfold")
    # Any other status would leave the unit failed after `systemctl stop`.
    assert server.stop() == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin", str(PROGRAMS)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key is only a warning, and so are the faults of the machine's own units.
    assert done.returncode == 0 and UNIT.name not in done.stderr, done.stderr
