"""Finds the files that a name, a folder, a pattern or a list stands for, by the command's rules."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

SPLITS = {"train", "test", "validation", "valid", "val", "dev", "eval"}
# Tools leave these beside the data, as in _SUCCESS.
NOT_DATA = re.compile(
    r"\..*|(_|readme|license)[^=]*|(dataset_info|dataset_dict|state)\.json|cache-.*\.arrow",
    re.IGNORECASE | re.DOTALL,
)

# Gives the entries of FindFiles for a path, or none.
FindOnServer = Callable[[str], Sequence[Any]]


class Reference(NamedTuple):
    """A value of `inputs` that needs no upload, as of a file that the server reads in place."""

    text: str


def _files_in(top: Path) -> list[Path]:
    """Each folder once, however it is linked."""
    files: list[Path] = []
    folders, seen = [top], set()
    while folders:
        if (real := (folder := folders.pop()).resolve()) in seen:
            continue
        seen.add(real)
        for entry in sorted(folder.iterdir()):
            if not NOT_DATA.fullmatch(entry.name):
                (folders if entry.is_dir() else files).append(entry)
    return files


def _expand(name: str, folder: Path) -> list[Path]:
    path = folder / name
    if path.is_dir():
        return sorted(_files_in(path))
    if path.exists() or not set(name) & set("*?["):
        return [path]
    pattern = os.path.join(glob.escape(str(folder)), name)  # noqa: PTH118
    return sorted(map(Path, glob.glob(pattern)))  # noqa: PTH207


def _splits_named_by(path: Path) -> set[str]:
    # The value of another column, as in label=valid, is no split.
    parts = [p for p in map(str.lower, path.parts) if "=" not in p or p.startswith("split=")]
    return SPLITS.intersection(re.findall("[a-z]+", " ".join(parts)))


def _check_one_split(name: str, files: list[Path]) -> None:
    # The folders that all have in common say nothing.
    root = os.path.commonpath(files)
    first, *others = (Path(os.path.relpath(file, root)) for file in files)
    for file in others:
        if _splits_named_by(file) != _splits_named_by(first):
            raise ValueError(
                f"{name} has the files of several splits, such as {str(first)!r} and "
                f"{str(file)!r}; give a pattern for one, such as train-*"
            )


def _is_same_file(path: Path, theirs: Any) -> bool:
    own = path.stat()
    return (own.st_size, own.st_mtime_ns) == (theirs.size_bytes, theirs.modified_nanos)


def _files_of_name(name: str, folder: Path, find: FindOnServer) -> dict[str, Path | Reference]:
    """By their normal paths."""
    path = os.path.normpath(folder / name)
    theirs = {entry.path: entry for entry in find(path)}
    paths = _expand(name, folder)
    only_there = bool(theirs) and not (paths and paths[0].exists())
    if only_there:
        paths = list(map(Path, theirs))
    if not paths:
        raise ValueError(f"there is no file to read in {path}; paths are relative to the spec")
    _check_one_split(name, paths)
    files: dict[str, Path | Reference] = {}
    for file in paths:
        same = theirs.get(normal := os.path.normpath(file))
        if same and (only_there or _is_same_file(file, same)):
            files[normal] = Reference(same.reference)
        else:
            files[normal] = file
    return files


def find_data_files(
    key: str, name: str, folder: Path, find: FindOnServer
) -> dict[str, Path | Reference]:
    """By their keys among a job's inputs. A list has a name on each line.

    The server's file is used only if this machine has the same one or none.
    """
    folder = folder.resolve()
    files = {}
    for part in name.split("\n"):
        for path, file in _files_of_name(part, folder, find).items():
            shown = path if Path(part).is_absolute() else os.path.relpath(path, folder)
            files[name if path == os.path.normpath(folder / name) else f"{key}/{shown}"] = file
    return files


def names_files(items: list[object], folder: Path) -> bool:
    """Whether a list is one of shards, and not of rows."""
    names = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    if not names or len(names) < len(items):
        return False
    try:
        # Such a file may be only on the server.
        return names[0].startswith("/") or any(map(Path.exists, _expand(names[0], folder)))
    except (OSError, ValueError):
        return False
