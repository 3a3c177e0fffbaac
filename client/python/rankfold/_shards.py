"""Finds the files that a folder, a pattern or a list stands for, by the command's rules."""

import glob
import os
import re
from pathlib import Path

SPLITS = {"train", "test", "validation", "valid", "val", "dev", "eval"}
# Tools leave these beside the data, as in _SUCCESS.
NOT_DATA = (".", "_", "readme", "license")


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in folder.rglob("*")
        if not path.is_dir()
        and not any(part.lower().startswith(NOT_DATA) for part in path.relative_to(folder).parts)
    ]


def _splits(path: Path, root: Path) -> set[str]:
    return SPLITS.intersection(re.findall("[a-z]+", os.path.relpath(path, root).lower()))


def _expand(name: str, folder: Path) -> list[Path]:
    path = folder / name
    if path.is_dir():
        files, root = sorted(_files_in(path)), path
    elif path.exists() or not set(name) & set("*?["):
        return [path]
    else:
        pattern = os.path.join(glob.escape(str(folder)), name)  # noqa: PTH118
        files, root = sorted(map(Path, glob.glob(pattern))), folder  # noqa: PTH207
    if not files:
        raise ValueError(f"there is no file to read in {path}; paths are relative to the spec")
    for file in files:
        if _splits(file, root) != _splits(files[0], root):
            raise ValueError(
                f"{name} has the files of several splits, such as {files[0].name!r} and "
                f"{file.name!r}; give a pattern for one, such as train-*"
            )
    return files


def find_shards(name: str, folder: Path) -> dict[str, Path]:
    """By the names that errors show. Empty for a single file. A list has a name on each line."""
    shards = {}
    for part in name.split("\n"):
        files = _expand(part, folder)
        if files[0] == folder / name:
            break
        for file in files:
            shards[str(file) if Path(part).is_absolute() else os.path.relpath(file, folder)] = file
    return shards


def names_files(items: list[object], folder: Path) -> bool:
    """Whether a list is one of shards, and not of rows."""
    names = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    if not names or len(names) < len(items):
        return False
    try:
        return _expand(names[0], folder)[0].exists()
    except (OSError, ValueError):
        return False
