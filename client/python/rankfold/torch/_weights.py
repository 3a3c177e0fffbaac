"""Reads the stored tensors, and puts them into a network that was built without any."""

import json
import math
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

SCALES = ".scales"


def _unpacked(pairs: Tensor, shape: list[int]) -> Tensor:
    """Each byte holds two 4-bit numbers plus 8, the earlier one below."""
    if len(pairs) != (math.prod(shape) + 1) // 2:
        raise ValueError("a 4-bit tensor does not fit its shape")
    nibbles = torch.stack((pairs & 15, pairs >> 4), 1).flatten()
    return nibbles[: math.prod(shape)].view(shape).float() - 8


def read_weights(path: Path) -> dict[str, Tensor]:
    """In FP32, however they are stored."""
    with safe_open(path, "pt") as file:
        names, shapes = file.keys(), file.metadata() or {}
        stored = {name: file.get_tensor(name) for name in names}
    tensors = {}
    for name, tensor in stored.items():
        if tensor.is_floating_point():
            if not name.endswith(SCALES):
                tensors[name] = tensor.float()
            continue
        codes = tensor.float()
        if tensor.dtype == torch.uint8:
            codes = _unpacked(tensor, json.loads(shapes[name]))
        scales = stored[name + SCALES]
        if any(own not in (1, whole) for own, whole in zip(scales.shape, codes.shape, strict=True)):
            raise ValueError(f"the scales of {name} do not fit it")
        tensors[name] = codes * scales.float()
    return tensors


def fill(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Tied parameters are stored under one of their names, and stay tied."""
    names: dict[nn.Parameter, list[str]] = {}
    for name, empty in network.named_parameters(remove_duplicate=False):
        names.setdefault(empty, []).append(name)
    for empty, aliases in names.items():
        stored = next((tensors.pop(name) for name in aliases if name in tensors), None)
        if stored is None or stored.shape != empty.shape:
            raise ValueError(f"{aliases[0]} is missing, or has another shape than config.json says")
        # A copy, because the file is mapped, and may be replaced.
        parameter = nn.Parameter(stored.clone())
        for alias in aliases:
            owner, _, name = alias.rpartition(".")
            setattr(network.get_submodule(owner), name, parameter)
    if tensors:
        raise ValueError(f"config.json has no place for {next(iter(tensors))}")
