"""The two PyTorch models that Rankfold is measured against."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# One entry of a plan's `layers`.
Layer = dict[str, Any]

GATE_THRESHOLD = 0.01


class Train(nn.Module):
    """Cores and the gates between them, initialised as in the CoMERA paper."""

    def __init__(self, modes: Sequence[tuple[int, ...]], ranks: list[int], sigma: float) -> None:
        super().__init__()
        bonds = [1, *ranks, 1]
        self.cores = nn.ParameterList(
            torch.randn(left, *mode, right) * sigma ** (1 / len(modes)) / math.sqrt(right)
            for left, mode, right in zip(bonds, modes, bonds[1:], strict=False)
        )
        self.gates = nn.ParameterList(torch.ones(rank) for rank in ranks)

    def halves(self, middle: int) -> tuple[Tensor, Tensor]:
        """The products of the gated cores before and from `middle`."""
        gates = [F.threshold(gate, GATE_THRESHOLD, 0.0) for gate in self.gates]
        cores = [core * gate for core, gate in zip(self.cores, gates, strict=False)]
        cores.append(self.cores[-1])
        return self.merge(cores[:middle])[0], self.merge(cores[middle:])[..., 0]

    @staticmethod
    def merge(cores: list[Tensor]) -> Tensor:
        product = cores[0]
        for core in cores[1:]:
            product = torch.tensordot(product, core, dims=1)
        return product


class TtLinear(Train):
    """The paper's contraction path: merge each half, then two thin products."""

    def __init__(self, layer: Layer) -> None:
        modes = [(n,) for n in layer["row_modes"] + layer["column_modes"]]
        super().__init__(modes, layer["ranks"], (layer["rows"] + layer["columns"]) ** -0.5)
        self.middle = len(layer["row_modes"])
        self.bias = nn.Parameter(torch.zeros(layer["columns"]))

    def forward(self, x: Tensor) -> Tensor:
        left, right = self.halves(self.middle)
        return F.linear(x @ left.flatten(0, -2), right.flatten(1).T, self.bias)


class TtmEmbedding(Train):
    """The paper's lookup for four cores, with repeated ids removed."""

    def __init__(self, layer: Layer) -> None:
        modes = list(zip(layer["row_modes"], layer["column_modes"], strict=True))
        super().__init__(modes, layer["ranks"], 0.05)

    def forward(self, ids: Tensor) -> Tensor:
        left, right = self.halves(2)
        left = left.permute(0, 2, 1, 3, 4).flatten(0, 1).flatten(1, 2)
        right = right.permute(1, 3, 0, 2, 4).flatten(0, 1).flatten(2, 3)
        distinct, places = torch.unique(ids, return_inverse=True)
        rows = torch.bmm(left[distinct // len(right)], right[distinct % len(right)])
        return F.embedding(places, rows.flatten(1))


class Block(nn.Module):
    def __init__(self, model: dict[str, Any], linear: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix, self.up, self.down = (
            linear() for _ in range(6)
        )
        self.attention_norm = nn.LayerNorm(model["width"], eps=1e-12)
        self.output_norm = nn.LayerNorm(model["width"], eps=1e-12)
        self.dropout = nn.Dropout(model["dropout"])
        self.heads: int = model["heads"]
        self.attention_dropout: float = model["dropout"]

    def forward(self, x: Tensor, seen: Tensor | None) -> Tensor:
        query, key, value = (
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        dropout = self.attention_dropout if self.training else 0.0
        context = F.scaled_dot_product_attention(query, key, value, seen, dropout_p=dropout)
        x = self.attention_norm(x + self.dropout(self.mix(context.transpose(1, 2).flatten(2))))
        x = self.output_norm(x + self.dropout(self.down(F.gelu(self.up(x)))))
        return x


class Encoder(nn.Module):
    """The model of a Rankfold plan, for single texts."""

    def __init__(self, plan: dict[str, Any], tensorised: bool) -> None:
        super().__init__()
        model = plan["spec"]["model"]
        width = model["width"]
        layers = iter(plan["layers"])

        def linear() -> nn.Module:
            layer = next(layers)
            return TtLinear(layer) if tensorised else nn.Linear(layer["rows"], layer["columns"])

        words = next(layers)
        self.words = TtmEmbedding(words) if tensorised else nn.Embedding(words["rows"], width)
        self.positions = nn.Parameter(0.02 * torch.randn(model["positions"], width))
        self.types = nn.Parameter(0.02 * torch.randn(2, width))
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.dropout = nn.Dropout(model["dropout"])
        self.blocks = nn.ModuleList(Block(model, linear) for _ in range(model["blocks"]))
        self.pooler = linear()
        self.classifier = nn.Linear(width, len(plan["data"]["labels"]))
        # As BERT's, since PyTorch's own start learns more slowly.
        for part in self.modules():
            if isinstance(part, nn.Linear | nn.Embedding):
                nn.init.normal_(part.weight, std=0.02)
            if isinstance(part, nn.Linear):
                nn.init.zeros_(part.bias)

    def keep_attention_whole(self) -> None:
        for block in self.modules():
            if isinstance(block, Block):
                block.attention_dropout = 0.0

    def compile_blocks(self) -> None:
        """They share one compiled graph, and are nearly all of a step."""
        for block in self.blocks:
            block.forward = torch.compile(block.forward, dynamic=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.classify(self.words(ids), None)

    def classify(self, words: Tensor, real: Tensor | None) -> Tensor:
        """`real` is false for padding."""
        x = words + (self.positions[: words.size(1)] + self.types[0])
        del words
        x = self.dropout(self.norm(x))
        for block in self.blocks:
            x = block(x, None if real is None else real[:, None, None])
        logits: Tensor = self.classifier(self.dropout(self.pooler(x[:, 0]).tanh()))
        return logits

    def gates(self) -> list[Tensor]:
        return [gate for part in self.modules() if isinstance(part, Train) for gate in part.gates]

    def size(self) -> int:
        """The parameters that an export would hold."""
        return sum(p.numel() for p in self.parameters()) - sum(g.numel() for g in self.gates())
