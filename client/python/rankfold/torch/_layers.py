"""Layers that hold the cores of a tensor train, and never form its matrix."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _cores(modes: Sequence[Sequence[int]], ranks: Sequence[int]) -> nn.ParameterList:
    bonds = [1, *ranks, 1]
    shapes = [(bonds[k], *mode, bonds[k + 1]) for k, mode in enumerate(modes)]
    return nn.ParameterList(torch.empty(shape, device="meta") for shape in shapes)


class TensorTrainLinear(nn.Module):
    def __init__(self, layer: dict[str, Any], bias: nn.Parameter | None) -> None:
        super().__init__()
        self.in_features, self.out_features = layer["rows"], layer["columns"]
        self._middle = len(layer["row_modes"])
        modes = [[mode] for mode in layer["row_modes"] + layer["column_modes"]]
        self.cores = _cores(modes, layer["ranks"])
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        def join(a: Tensor, b: Tensor) -> Tensor:
            return torch.einsum("aib,bjc->aijc", a, b).flatten(1, 2)

        cores = list(self.cores)
        left = functools.reduce(join, cores[: self._middle])[0, : self.in_features]
        right = functools.reduce(join, cores[self._middle :])[:, : self.out_features, 0]
        return F.linear(x @ left, right.T, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class TensorTrainEmbedding(nn.Module):
    def __init__(self, layer: dict[str, Any]) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = layer["rows"], layer["columns"]
        self._middle = (len(layer["row_modes"]) + 1) // 2
        self._right_rows = math.prod(layer["row_modes"][self._middle :])
        modes = list(zip(layer["row_modes"], layer["column_modes"], strict=True))
        self.cores = _cores(modes, layer["ranks"])

    def forward(self, ids: Tensor) -> Tensor:
        # A traced graph cannot depend on the ids' values.
        if torch.compiler.is_compiling():
            return self._rows(ids)
        distinct, places = torch.unique(ids, return_inverse=True)
        # The modes cover more rows than the table has.
        if len(distinct) and (distinct[0] < 0 or distinct[-1] >= self.num_embeddings):
            raise IndexError(f"an id lies outside this table's {self.num_embeddings} rows")
        return F.embedding(places, self._rows(distinct))

    def _rows(self, ids: Tensor) -> Tensor:
        def join(a: Tensor, b: Tensor) -> Tensor:
            return torch.einsum("aijb,bklc->aikjlc", a, b).flatten(3, 4).flatten(1, 2)

        cores = list(self.cores)
        left = functools.reduce(join, cores[: self._middle])[0]
        right = functools.reduce(join, cores[self._middle :] or [left.new_ones(1, 1, 1, 1)])
        right = right[..., 0].transpose(0, 1)
        right = right[0] if self._right_rows == 1 else right[ids % self._right_rows]
        rows: Tensor = left[ids // self._right_rows] @ right
        return rows.flatten(-2)[..., : self.embedding_dim]

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


def tensorise(network: nn.Module, layers: dict[str, Any]) -> None:
    for name, layer in layers.items():
        parent, _, child = name.rpartition(".")
        own = (
            TensorTrainEmbedding(layer)
            if layer["format"] == "ttm"
            else TensorTrainLinear(layer, network.get_submodule(name).bias)  # type: ignore[arg-type]
        )
        setattr(network.get_submodule(parent), child, own)
