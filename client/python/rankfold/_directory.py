"""Downloads into a model's folder, by the same steps as the command, so that they can share one."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from rankfold._connection import Connection, StrPath
from rankfold._errors import InputError, RankfoldError
from rankfold._progress import byte_bar
from rankfold.types import Plan, Result

RESULT = "result.json"
WEIGHTS = "model.safetensors"
ONNX = "model.onnx"
PEFT_WEIGHTS = "adapter_model.safetensors"
PEFT_CONFIG = "adapter_config.json"
CARD = "README.md"
PREPROCESSING_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "vocab.txt", "preprocessing.json"),
    *("added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "chat_template.json", "generation_config.json"),
)
PREDICTIONS = "predictions.jsonl"
# Present while one model's files are being swapped for another's. It holds the new files' hashes.
SWAP_MARKER = ".rankfold-incomplete"

# From a file's name, and a way to ask how much of it has come, to its hash and its next bytes.
Fetch = Callable[[str, Callable[[], int]], Iterator[tuple[str, bytes]]]


class _Manifest(NamedTuple):
    """What a result.json says of the files beside it: their hashes, by name."""

    job_id: str
    files: dict[str, str]
    card: str = ""

    def has_model(self) -> bool:
        return bool(self.files.keys() & {WEIGHTS, ONNX, PEFT_WEIGHTS})


def _bad_directory(problem: str) -> InputError:
    return InputError(f"{problem}; choose another folder", "INVALID_OUTPUT")


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        Path(tempfile.mkdtemp(prefix=".rankfold-probe-", dir=existing)).rmdir()
    except OSError as error:
        raise _bad_directory(f"cannot write in {existing} ({error.strerror})") from None


def _manifest_of(result: Result) -> _Manifest:
    files = {name: file.sha256 for name, file in result.files.items()}
    return _Manifest(result.job_id, files, result.model_card)


def _read_manifest(folder: Path) -> _Manifest:
    """Empty if the folder has no result.json of Rankfold's."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        result = json.loads((folder / RESULT).read_bytes()) if (folder / RESULT).is_file() else {}
        if "dense_parameters" in result:
            files = {name: file["sha256"] for name, file in result["files"].items()}
            return _Manifest(result.get("job_id", ""), files, str(result.get("model_card", "")))
    return _Manifest("", {})


def _affected_names(earlier: _Manifest, incoming: _Manifest) -> list[str]:
    """The names that a download replaces or removes, with result.json first."""
    names = set(incoming.files)
    # An earlier model's tokenizer must not stay beside one of another kind.
    if incoming.has_model():
        names |= {"config.json", WEIGHTS, *PREPROCESSING_FILES}
    names |= earlier.files.keys() & {PREDICTIONS, ONNX, PEFT_WEIGHTS, PEFT_CONFIG}
    return [RESULT, *sorted(names)]


def _leftovers(folder: Path) -> list[str]:
    """The hashes of what an interrupted swap has left, which is no whole model."""
    with suppress(OSError, ValueError):
        if not (folder / RESULT).exists():
            return (folder / SWAP_MARKER).read_text(encoding="ascii").split()
    return []


def _card_hashes(manifest: _Manifest) -> list[str]:
    return [hashlib.sha256(manifest.card.encode()).hexdigest()] if manifest.card else []


def sha256_of(path: Path) -> str | None:
    """None for anything but a readable file."""
    digest = hashlib.sha256()
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
            return digest.hexdigest()
    return None


def check_against_result(folder: Path) -> None:
    """Raises ValueError if a file is not the one that the folder's result.json was written for."""
    for name, sha256 in _read_manifest(folder).files.items():
        if name != PREDICTIONS and sha256_of(folder / name) not in (None, sha256):
            raise ValueError(
                f"{folder / name} does not have the hash that result.json gives; download the "
                "model again or, if you have edited it, delete result.json"
            )


def _check_nothing_is_lost(
    folder: Path, incoming: _Manifest, overwrite: bool, result_sha256: str | None = None
) -> None:
    """`result_sha256` is that of the incoming result.json, once it has come."""
    earlier, leftovers = _read_manifest(folder), _leftovers(folder)
    if earlier.has_model() and not incoming.has_model():
        raise _bad_directory("the job has no model, and its files would replace one")

    def is_same(name: str, sha256: str) -> bool:
        if name != RESULT:
            return sha256 == incoming.files.get(name) or sha256 in leftovers
        # Two jobs that made the same model differ in their ids and timings.
        return earlier.files == incoming.files and (
            earlier.job_id != incoming.job_id or result_sha256 in (None, sha256)
        )

    for name in _affected_names(earlier, incoming):
        path = folder / name
        if path.is_dir() and not path.is_symlink():
            raise _bad_directory(f"{path} is a folder, where a file must go")
        if overwrite or not os.path.lexists(path):
            continue
        sha256 = sha256_of(path)
        if sha256 is None or not is_same(name, sha256):
            raise InputError(
                f"{path} exists, and would be replaced; choose another folder, "
                "or pass overwrite=True",
                "OUTPUT_EXISTS",
            )


def check_model_is_kept(command: str, model: StrPath, out: StrPath) -> None:
    """The model may be the only copy."""
    if Path(model).exists() and Path(out).exists() and Path(model).samefile(out):
        raise InputError(
            f"{command} would replace the model itself; choose another out", "INVALID_OUTPUT"
        )


def check_base_is_kept(plan: Plan | None, folder: Path) -> None:
    base = Path(plan.adapter.base.name if plan and plan.adapter and plan.adapter.base else "")
    if base.is_absolute() and base.exists() and folder.exists() and base.samefile(folder):
        raise _bad_directory(
            "the adapter would replace its own base, without which it is of no use"
        )


def check_directory(folder: Path, result: Result | None, overwrite: bool) -> None:
    """Whether a model could be written with no loss. `result` is that of a job that has one."""
    _check_writable(folder)
    # No existing file is the same as that of a model yet to be made.
    incoming = _manifest_of(result) if result else _Manifest("", {WEIGHTS: ""})
    _check_nothing_is_lost(folder, incoming, overwrite)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """One download at a time, where the system can lock a folder."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # What a download left that was killed.
            for stale in folder.glob(".rankfold-download-*"):
                shutil.rmtree(stale)
        yield
        with suppress(OSError):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(fetch: Fetch, path: Path, bar: Any) -> str:
    """Returns the file's hash."""
    digest, expected = hashlib.sha256(), ""
    with path.open("wb") as file:
        for sha256, data in fetch(path.name, file.tell):
            expected = expected or sha256
            file.write(data)
            digest.update(data)
            bar.update(0 if path.name == RESULT else len(data))
        file.flush()
        os.fsync(file.fileno())
    if digest.hexdigest() != expected:
        raise RankfoldError(
            f"{path.name} does not have its SHA-256; download it again, and if that fails too, "
            "check the server's disk",
            "CHECKSUM_MISMATCH",
        )
    return expected


def download(
    connection: Connection, result: Result, folder: Path, overwrite: bool, progress: bool | None
) -> None:
    def fetch(name: str, offset: Callable[[], int]) -> Iterator[tuple[str, bytes]]:
        request = {"job_id": result.job_id, "name": name}
        for response in connection.stream(
            "DownloadArtifact", lambda: request | {"offset": offset()}
        ):
            yield response.file.sha256, response.data

    save(fetch, result, folder, overwrite, progress)


def save(
    fetch: Fetch, result: Result, folder: Path, overwrite: bool, progress: bool | None
) -> None:
    """Asks for the files in the order of their names, with result.json last."""
    names = [*sorted(result.files), RESULT]
    for name in names:
        if not name or name.startswith(".") or set(name) & set("/\\:"):
            raise RankfoldError(f"the server names an unsafe file, {name!r}", "DATA_LOSS")
    _check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    total = sum(file.size_bytes for file in result.files.values())
    with (
        _locked(folder),
        tempfile.TemporaryDirectory(prefix=".rankfold-download-", dir=folder) as staging,
        byte_bar("Downloading", total, progress) as bar,
    ):
        incoming = _manifest_of(result)
        _check_nothing_is_lost(folder, incoming, overwrite)
        came = {name: _write(fetch, Path(staging, name), bar) for name in names}
        result_sha256 = came.pop(RESULT)
        # The id may have gone to another job between two files.
        if not came == incoming.files == _read_manifest(Path(staging)).files:
            raise RankfoldError(
                f"job {result.job_id} was replaced during the download; download it again",
                "CHECKSUM_MISMATCH",
            )
        # Again, because a file may have appeared during the download.
        _check_nothing_is_lost(folder, incoming, overwrite, result_sha256)
        hashes = [*_leftovers(folder), *incoming.files.values(), *_card_hashes(incoming)]
        (folder / SWAP_MARKER).write_text("".join(f"{sha256}\n" for sha256 in hashes))
        # result.json goes first and comes last, so a folder that has it is whole.
        earlier = _read_manifest(folder)
        # A README.md that is the user's own, or has been edited, stays.
        card = folder / CARD
        if sha256_of(card) in (_card_hashes(earlier) or _leftovers(folder)):
            card.unlink()
        if incoming.card and not os.path.lexists(card):
            Path(staging, CARD).write_bytes(incoming.card.encode())
            names.insert(-1, CARD)
        for name in _affected_names(earlier, incoming):
            (folder / name).unlink(missing_ok=True)
        for name in names:
            Path(staging, name).replace(folder / name)
        (folder / SWAP_MARKER).unlink()
