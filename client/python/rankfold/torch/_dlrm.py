"""The click model, which transformers lacks."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn


def _layers(*sizes: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Linear(*pair, device="meta") for pair in itertools.pairwise(sizes))


class Dlrm(nn.Module):
    def __init__(self, config: dict[str, Any], numbers: int, table_rows: list[int]) -> None:
        super().__init__()
        width, vectors = config["hidden_size"], len(table_rows) + 1
        self.tables = nn.ModuleList(nn.Embedding(rows, width, device="meta") for rows in table_rows)
        self.bottom = _layers(numbers, *config["bottom_layers"], width) if numbers else _layers()
        self.top = _layers(width + vectors * (vectors - 1) // 2, *config["top_layers"], 1)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """Two logits for each row, of which the first is 0."""
        looked_up = [table(categories[:, i]) for i, table in enumerate(self.tables)]
        lead = numbers if self.bottom else torch.stack(looked_up).sum(0)
        for layer in self.bottom:
            lead = layer(lead).relu()
        vectors = torch.stack([lead, *looked_up], 1)
        count = vectors.shape[1]
        first, second = torch.tril_indices(count, count, -1, device=lead.device)
        x = torch.cat([lead, (vectors @ vectors.mT)[:, first, second]], 1)
        for index, layer in enumerate(self.top):
            x = layer(x.relu() if index else x)
        return torch.cat([torch.zeros_like(x), x], 1)
