"""Puts the stored tensors into a network that was built without any."""

from torch import Tensor, nn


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
