"""Shows that two builds give the same bytes, as a refactoring must.

    ./run exec python -m tools.compare_builds OLD/bin dist/bin [--work DIR]

Each folder has rankfold, rankfold-server and rankfold-worker. Both builds run the seeded jobs of
tools/sample_jobs.py on a CPU, and then `predict` and `export`. They also finish the paused and
queued jobs in tests/fixtures, which `--only stored` picks. This prints every difference in a plan,
an event, a file's bytes, or result.json apart from times and measured memory. It exits with 1 if
there is one, or if a command fails. Run both on one machine, since processors round differently.

With `--work DIR` the outputs stay in DIR/first and DIR/second, and a later run reuses those of a
build whose programs and jobs have not changed.
"""

import argparse
import fnmatch
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tools.sample_jobs import JOBS, base_of, rows_to_score, write_inputs
from tools.server import ROOT, Server

ARCHIVES = sorted(ROOT.glob("tests/fixtures/*/stored.tar.xz"))
# Stands among the jobs' ids for the unfinished jobs in those.
STORED = "stored"
PROGRAM_NAMES = ("rankfold", "rankfold-server", "rankfold-worker")
MEASURED = ("train_seconds", "step_seconds", "peak_memory_bytes")
# The other kinds come by the clock.
SEEDED_EVENTS = ("warm_start", "evaluation", "ranks", "stage_change", "notice")
OUTPUT_FOLDERS = ("plans", "events", "models", "predictions", "exports")
MOST_LINES_FOR_A_FILE = 8


def with_bases(names: Collection[str]) -> list[str]:
    """These jobs and those that they start from, in the order in which they can run."""
    wanted = set(names)
    for name in reversed(JOBS):
        if name in wanted and (base := base_of(name)):
            wanted.add(base)
    return [name for name in (*JOBS, STORED) if name in wanted]


def call(programs: Path, server: Server, folder: Path, *arguments: str) -> str:
    command = [str(programs / "rankfold"), *arguments, f"--server={server.address}"]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, check=True, timeout=300
    ).stdout


def run_job(programs: Path, server: Server, folder: Path, name: str) -> None:
    rankfold = functools.partial(call, programs, server, folder)
    (folder / "plans" / f"{name}.json").write_text(rankfold("plan", f"{name}.json", "--json"))
    rankfold("run", f"{name}.json", f"--id={name}", f"--out=models/{name}")
    events = [json.loads(line) for line in rankfold("watch", name, "--json").splitlines()]
    seeded = {kind: [event[kind] for event in events if kind in event] for kind in SEEDED_EVENTS}
    (folder / "events" / f"{name}.json").write_text(json.dumps(seeded))
    predictions = rankfold("predict", f"models/{name}", rows_to_score(name))
    (folder / "predictions" / f"{name}.jsonl").write_text(predictions)
    # transformers has no DLRM.
    if JOBS[name]["task"] != "click_prediction":
        rankfold("export", f"models/{name}", f"--out=exports/{name}")


def finish_stored_jobs(programs: Path, folder: Path) -> None:
    for archive in ARCHIVES:
        version = archive.parent.name
        with tarfile.open(archive) as stored:
            stored.extractall(folder / version, filter="data")
        with Server(folder / version, "--gpu-slots=0", programs=programs) as server:
            rankfold = functools.partial(call, programs, server, folder)
            contents = json.loads(archive.with_name("contents.json").read_text())
            for name in contents["paused"]:
                rankfold("resume", name)
            for name in (*contents["queued"], *contents["paused"]):
                rankfold("wait", name)
                rankfold("download", name, f"--out=models/{version}-{name}")


def fingerprint(programs: Path, inputs: Path, names: Sequence[str]) -> str:
    digest = hashlib.sha256(" ".join(names).encode())
    built = (programs / name for name in PROGRAM_NAMES)
    for path in (Path(__file__), *ARCHIVES, *built, *sorted(inputs.iterdir())):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def run_build(programs: Path, inputs: Path, folder: Path, names: Sequence[str]) -> list[str]:
    """Leaves the outputs in `folder`, unless they are there. Returns the commands that failed."""
    stamp, wanted = folder / "fingerprint", fingerprint(programs, inputs, names)
    if stamp.exists() and stamp.read_text() == wanted:
        return []
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(inputs, folder)
    for name in OUTPUT_FOLDERS:
        (folder / name).mkdir()
    failures = []
    with Server(folder, "--gpu-slots=0", programs=programs) as server:
        for name in names:
            try:
                if name == STORED:
                    finish_stored_jobs(programs, folder)
                else:
                    run_job(programs, server, folder, name)
            except subprocess.CalledProcessError as error:
                said = " ".join((error.stderr + error.stdout).split())[-400:]
                failures.append(f"{folder.name}: {name}: `{error.cmd[1]}` failed: {said}")
    if not failures:
        stamp.write_text(wanted)
    return failures


def json_differences(one: Any, other: Any, ignored: Collection[str], at: str = "") -> Iterator[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in sorted((one.keys() | other.keys()) - set(ignored)):
            values = (side.get(key, "<absent>") for side in (one, other))
            yield from json_differences(next(values), next(values), ignored, f"{at}.{key}")
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, (left, right) in enumerate(zip(one, other, strict=True)):
            yield from json_differences(left, right, ignored, f"{at}[{index}]")
    elif one != other:
        yield f"{at.lstrip('.')}: {json.dumps(one)[:150]} became {json.dumps(other)[:150]}"


def tensor_differences(first: Path, second: Path) -> Iterator[str]:
    one, other = load_file(first), load_file(second)
    for name in sorted(one.keys() | other.keys()):
        shapes = [side[name].shape if name in side else "absent" for side in (one, other)]
        if shapes[0] != shapes[1]:
            yield f"{name}: {shapes[0]} became {shapes[1]}"
        elif one[name].tobytes() != other[name].tobytes():
            yield f"{name}: differs by up to {np.abs(one[name] - other[name]).max():.3g}"


def read_json(path: Path) -> Any:
    text = path.read_text()
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


def explain(first: Path, second: Path) -> list[str]:
    """Where two files with different bytes differ."""
    try:
        if first.suffix == ".safetensors":
            return list(tensor_differences(first, second))
        if first.suffix in (".json", ".jsonl"):
            return list(json_differences(read_json(first), read_json(second), ()))
    except (ValueError, SafetensorError) as error:
        return [f"cannot be read: {error}"]
    return []


def file_differences(first: Path, second: Path, name: Path, ignored: Collection[str]) -> list[str]:
    one, other = first / name, second / name
    if not (one.exists() and other.exists()):
        return [f"only the {'first' if one.exists() else 'second'} build has it"]
    if name.name == "result.json":
        # The command makes up an export's id.
        ignored = (*ignored, *MEASURED, "job_id")
    elif name.parts[0] not in ("plans", "events"):
        same = one.read_bytes() == other.read_bytes()
        return [] if same else explain(one, other) or ["the bytes differ"]
    return list(json_differences(read_json(one), read_json(other), ignored))


def output_files(folder: Path) -> set[Path]:
    paths = (path for name in OUTPUT_FOLDERS for path in (folder / name).rglob("*"))
    return {path.relative_to(folder) for path in paths if path.is_file()}


def differences(first: Path, second: Path, ignored: Collection[str] = ()) -> Iterator[str]:
    for name in sorted(output_files(first) | output_files(second)):
        lines = file_differences(first, second, name, ignored)
        yield from (f"{name}: {line}" for line in lines[:MOST_LINES_FOR_A_FILE])
        if len(lines) > MOST_LINES_FOR_A_FILE:
            yield f"{name}: and {len(lines) - MOST_LINES_FOR_A_FILE} more"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("first", type=Path, help="the folder of one build's programs")
    parser.add_argument("second", type=Path, help="the other's")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keeps the outputs, for reuse")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="job ids, such as 'llama-*'")
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="KEY",
        help="a key of plans, events or results that is meant to differ. It may be repeated",
    )
    options = parser.parse_args(arguments)
    builds = {"first": options.first.resolve(), "second": options.second.resolve()}
    for path in (programs / name for programs in builds.values() for name in PROGRAM_NAMES):
        if not os.access(path, os.X_OK):
            parser.error(f"there is no program {path}")
    if not (names := with_bases(fnmatch.filter((*JOBS, STORED), options.only))):
        parser.error(f"--only matches none of {', '.join(JOBS)}")

    with tempfile.TemporaryDirectory(prefix="rankfold-") as scratch:
        work, inputs = (options.work or Path(scratch)).resolve(), Path(scratch, "inputs")
        for folder in (work / side for side in builds):
            if folder.exists() and not (folder / "server.log").exists():
                parser.error(f"{folder} is not an earlier output; choose another --work")
        write_inputs(inputs)
        problems = []
        for side, programs in builds.items():
            problems += run_build(programs, inputs, work / side, names)
        problems += differences(work / "first", work / "second", options.ignore)
        files = len(output_files(work / "first"))
    verdict = "The builds differ" if problems else "The builds agree"
    print(*problems, f"{verdict}. {files} files were compared.", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
