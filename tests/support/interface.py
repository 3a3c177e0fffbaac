"""Observes the interface of the built programs and of the Python package, as a set of facts.

A fact is a line of text. An addition only adds facts, and any other change loses one.
"""

import dataclasses
import inspect
import json
import re
import signal
import socket
import subprocess
import tomllib
import urllib.request

import rankfold
from rankfold._convert import is_map, message_class, short_names
from tests.support.harness import ENDLESS, EXPLODING, Service, command, eventually, sets
from tools.sample_jobs import write_inputs
from tools.server import PROGRAMS, ROOT

# The labels whose values are a fixed list.
ENUMERATED = ("check", "component", "outcome", "phase", "priority", "reason", "result", "weights")


def _help(*program):
    return subprocess.check_output([PROGRAMS / program[0], *program[1:], "--help"], text=True)


def usage_facts(name, text):
    """From a `--help`, which the parser writes from its own options."""
    facts, required, places = {name}, [], 0
    arguments = re.split(r"^(?:SUBCOMMANDS|Examples):", text, flags=re.M)[0]
    pattern = r"^ {2}(?:-\w,)? {0,8}(--[a-z-]+|[A-Z]+(?= TEXT))((?: \S+)*)"
    for argument, details in re.findall(pattern, arguments, re.M):
        if argument.startswith("--"):
            facts.add(f"{name} {argument}" + (" VALUE" if re.match(r" [A-Z]{2}", details) else ""))
        else:
            facts.add(f"{name} {argument} is argument {(places := places + 1)}")
        for choices in re.findall(r"{(.*?)}", details):
            facts |= {f"{name} {argument} takes {choice}" for choice in choices.split(",")}
        if "REQUIRED" in details:
            required.append(argument)
    return facts | {f"{name} requires {' '.join(sorted(required)) or 'nothing'}"}


def commands(folder):
    programs = [["rankfold"], ["rankfold-server"]]
    listed = _help("rankfold").split("SUBCOMMANDS")[1]
    programs += [["rankfold", name] for name in re.findall(r"^  ([a-z]+)  ", listed, re.M)]
    return set().union(*(usage_facts(" ".join(words), _help(*words)) for words in programs))


def exit_codes(folder):
    write_inputs(folder)
    codes = {}

    def note(situation, *arguments):
        done = subprocess.run(command(*arguments), cwd=folder, capture_output=True, timeout=300)
        codes[situation] = done.returncode

    with Service(folder) as service:
        server = f"--server={service.address}"
        for job_id, settings in {
            "succeeded": (),
            "failed": sets(*EXPLODING),
            "missed-its-target": sets("method.comera.target_ratio=0.001"),
        }.items():
            job = ("bert-comera.json", f"--id={job_id}", f"--out={job_id}", *settings)
            note(f"run of a job that {job_id}", "run", *job, server)
        service.run("submit", folder / "bert-dense.json", "--id=was-cancelled", *ENDLESS)
        with service.spawn("watch", "was-cancelled", "--json") as watch:
            watch.stdout.readline()
            watch.send_signal(signal.SIGTERM)
            watch.communicate()
        codes["SIGTERM during a watch"] = watch.returncode
        note("cancel", "cancel", "was-cancelled", server)
        for job_id in ("succeeded", "failed", "missed-its-target", "was-cancelled"):
            for verb in ("wait", "watch"):
                note(f"{verb} of a job that {job_id}", verb, job_id, server)
        note("a bad spec", "plan", "bert-dense.json", "--set=model.heads=5", server)
        note("a missing file", "plan", "absent.yaml", server)
        note("an unknown id", "get", "absent", server)
        note("bad usage", "list", "--absent", server)

    (guarded := folder / "guarded").mkdir()
    for name, content in (("tokens", f"ci user {'t' * 16}"), ("wrong", "u" * 16)):
        (guarded / name).write_text(content)
        (guarded / name).chmod(0o600)
    with Service(guarded, f"--tokens={guarded}/tokens") as service:
        note("a wrong token", "list", "--token-file=guarded/wrong", f"--server={service.address}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"--server=127.0.0.1:{closed.getsockname()[1]}"
        note("an unreachable server", "list", "--retry-seconds=0", server)
    return {f"exit {code} after {situation}" for situation, code in codes.items()}


def _settings(message, prefix=""):
    """Each key with no value, and with each that an enum gives it."""
    for field in message.fields:
        if field.message_type and not is_map(field):
            yield from _settings(field.message_type, f"{prefix}{field.name}.")
        yield f"{prefix}{field.name}="
        if field.enum_type:
            yield from (f"{prefix}{field.name}={n}" for n in short_names(field.enum_type).values())


def spec_keys(folder):
    """The keys and values that the command reads, and the presets that the server plans."""
    write_inputs(folder)
    (folder / "empty.yaml").touch()
    with Service(folder) as service:

        def plan(*arguments):
            words = command("plan", *arguments, f"--server={service.address}")
            return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)

        def is_read(setting):
            # Only the server can miss the training data.
            return "data.train: " in plan("empty.yaml", f"--set={setting}").stderr.replace(
                "--set data.train", ""
            )

        assert not is_read("training.absent=")
        facts = set(filter(is_read, _settings(message_class("JobSpec").DESCRIPTOR)))
        presets = set(re.findall(r"`([a-z]+-\w+)`", (ROOT / "docs" / "spec.md").read_text()))
        for job in ("bert-comera", "masked-comera", "llama-comera", "clicks-comera"):
            task = json.loads((folder / f"{job}.json").read_text())["task"]
            for preset in presets:
                chosen = sets(f"model={{preset: {preset}}}", "method=comera")
                if plan(f"{job}.json", *chosen).returncode == 0:
                    facts.add(f"model.preset={preset} for {task}")
    return facts


def metric_facts(exposition):
    """From Prometheus' text format."""
    facts = set()
    for family in exposition.split("# TYPE ")[1:]:
        heading, *lines = family.splitlines()
        for line in (line for line in lines if not line.startswith("#")):
            labels = dict(re.findall(r'(\w+)="(.*?)"', line))
            labels.pop("le", None)
            facts.add(f"{heading} {{{','.join(sorted(labels))}}}")
            name = heading.split()[0]
            listed = [key for key in labels if key in ENUMERATED or name == "rankfold_jobs"]
            facts |= {f"{name} has {key}={labels[key]}" for key in listed}
    return {fact for fact in facts if fact.startswith("rankfold_")}


def metrics(folder):
    """A metric has no series until it has a value, so this runs a job for each kind."""
    write_inputs(folder)
    facts = set()
    with Service(folder, "--cpu-slots=2", "--gpu-slots=0") as service:

        def scrape():
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(service.metrics_url, timeout=60) as response:
                facts.update(metric_facts(response.read().decode()))

        for name, *settings in [
            ("clicks-comera",),
            ("llama-comera",),
            ("bert-galore-fp8", "precision=bf16", "resources.replicas=2"),
            ("masked-dense",),
            ("prompt-forward-only",),
        ]:
            service.run("submit", folder / f"{name}.json", f"--id={name}", *sets(*settings))
            service.run("wait", name)
            scrape()
        often = sets("training.checkpoint_every_steps=5")
        for job_id in ("running", "beside", "waiting"):
            service.run("submit", folder / "bert-dense.json", f"--id={job_id}", *ENDLESS, *often)
        eventually(lambda: "checkpoint" in service.json("get", "running"))
        scrape()
    return facts


def signature_facts(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    facts, required = set(), []
    for place, parameter in enumerate(parameters, 1):
        facts.add(f"{name} takes {parameter.replace(annotation=parameter.empty)}")
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            facts.add(f"{name} has {parameter.name} as argument {place}")
        gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not gathers:
            required.append(parameter.name)
    return facts | {f"{name} requires {', '.join(required) or 'nothing'}"}


def _class_facts(name, kind):
    facts = {f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1]}
    own = [base for base in kind.__mro__ if base.__module__.startswith("rankfold")]
    for base in own:
        members = {*inspect.get_annotations(base), *vars(base)}
        for member in (m for m in members if m[0] != "_" or m in ("__enter__", "__exit__")):
            facts.add(f"{name}.{member}")
            if inspect.isfunction(method := getattr(kind, member, None)):
                facts |= signature_facts(f"{name}.{member}", method)
    return facts


def python_names(folder):
    facts = signature_facts("rankfold.Client", rankfold.Client)
    for module in (rankfold, rankfold.torch, rankfold.mlflow, rankfold.types):
        generated = [name for name, v in vars(module).items() if dataclasses.is_dataclass(v)]
        for member in getattr(module, "__all__", generated):
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            observe = _class_facts if inspect.isclass(value) else signature_facts
            facts |= {name, *observe(name, value)}
    facts |= {f"rankfold.RankfoldError.{n}" for n in vars(rankfold.RankfoldError("a", "B"))}
    project = tomllib.loads((ROOT / "client" / "python" / "pyproject.toml").read_text())["project"]
    return facts | {f"rankfold[{extra}]" for extra in project["optional-dependencies"]}


# Each takes an empty folder to work in.
OBSERVERS = {
    "command": commands,
    "exit": exit_codes,
    "spec": spec_keys,
    "metric": metrics,
    "python": python_names,
}
