"""Reads the stored tensors, and puts them into a network that was built without any."""

import json
import math
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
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


def _aliases(network: nn.Module) -> dict[nn.Parameter, list[str]]:
    names: dict[nn.Parameter, list[str]] = {}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    return names


def fill(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Tied parameters are stored under one of their names, and stay tied."""
    for empty, aliases in _aliases(network).items():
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


def _find_in_base(base: dict[str, Tensor], names: list[str], prefix: str) -> Tensor | None:
    """A base may lack its family's prefix, and an old one has other names for its norms."""
    old = [
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        for name in names
    ]
    spellings = (own for name in (*names, *old) for own in (name, name.removeprefix(prefix)))
    return next((base[name] for name in spellings if name in base), None)


def merged(network: nn.Module, adapter: dict[str, Tensor], files: list[Path]) -> dict[str, Tensor]:
    """The tensors of the base in `files`, with the adapter added in."""
    base = {
        name.replace("_orig_mod.", "").removeprefix("module."): tensor
        for file in files
        for name, tensor in load_file(file).items()
    }
    tensors = {}
    for aliases in _aliases(network).values():
        name = next((own for own in aliases if own in adapter), aliases[0])
        stored = adapter.get(name, _find_in_base(base, aliases, f"{network.base_model_prefix}."))
        if stored is None:
            continue
        tensors[name], layer = stored.float(), name.removesuffix(".weight")
        if (up := adapter.get(f"{layer}.lora_B.weight")) is not None:
            change = up @ adapter[f"{layer}.lora_A.weight"]
            # GPT-2's own layers hold their weights the other way round.
            plain = isinstance(network.get_submodule(layer), nn.Linear)
            tensors[name] = tensors[name] + (change if plain else change.T)
    return tensors
