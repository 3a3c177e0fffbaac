"""Finds the model that an adapter was trained on, by the command's rules."""

import json
import re
from pathlib import Path
from typing import Any

from rankfold._directory import sha256_of
from rankfold._hub import HubModel, is_hub_name

WEIGHTS_FILE = re.compile(r"model[^/\\]*\.safetensors")


def base_of(config: Path | None) -> dict[str, Any] | None:
    """What an adapter's config.json says of its base. None for any other model."""
    try:
        base: dict[str, Any] = json.loads(config.read_bytes())["rankfold"]["base"] if config else {}
        return base if isinstance(base["name"], str) and isinstance(base["weights"], dict) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def is_on_server(base: dict[str, Any], folder: Path | None) -> bool:
    return bool(base["name"].startswith("job:")) and not (folder and (folder / "base").is_dir())


def base_weights(base: dict[str, Any], folder: Path | None) -> dict[str, Path]:
    """By their names. Raises ValueError unless they are the ones that the adapter had."""
    moved = folder / "base" if folder and (folder / "base").is_dir() else None
    pinned = f"{base['name']}@{base.get('revision', '')}"
    hub = HubModel(pinned) if not moved and is_hub_name(pinned) else None
    files = {}
    for name in filter(WEIGHTS_FILE.fullmatch, base["weights"]):
        path = hub.get(name) if hub else Path(moved or base["name"], name)
        if path is None or sha256_of(path) != base["weights"][name]:
            raise ValueError(
                f"it is an adapter whose base, {moved or base['name']}, is missing or has "
                "changed; put the model that it was trained on, or a link to it, in the "
                "adapter's folder as `base`"
            )
        files[name] = path
    return files
