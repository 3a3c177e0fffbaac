"""The part of a task that tokenises texts for a transformer, as the server does."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rankfold.torch._architectures import (
    Config,
    architecture_of,
    make_transformer,
    transformers_config,
)
from rankfold.torch._rows import Row, TokenIds, data_error
from rankfold.torch._tasks._task import Batch, Task

NO_LABEL = -100
SPECIAL_TOKENS = 5
# One sequence, as lists of equal length under the names of a batch.
Example = dict[str, list[int]]

USUAL_COLUMNS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1 String", "#2 String"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence",),
    ("text",),
    ("review",),
    ("content",),
    ("code",),
)


class TextTask(Task):
    def __init__(self, folder: Path, config: Config) -> None:
        from transformers import AutoTokenizer, BertTokenizer

        if not any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt")):
            raise ValueError("it has no tokenizer")
        self.config, self.architecture = config, architecture_of(config)
        self.max_length: int = config["rankfold"]["max_length"]
        self.columns, self.labels = config["rankfold"]["text_columns"] or ["text"], []
        self.other_columns = [names for names in USUAL_COLUMNS if len(names) == len(self.columns)]
        # Some architectures overrule the class that the files name, and misread a vocab.txt.
        kind = AutoTokenizer if (folder / "tokenizer.json").exists() else BertTokenizer
        self.tokenizer = kind.from_pretrained(
            folder,
            config=transformers_config(config),
            trust_remote_code=False,
            local_files_only=True,
        )
        added = self.tokenizer.get_added_vocab()
        self.mask_id: int = added.get("[MASK]", added.get("<mask>", 0))
        framed = self.tokenizer("a", return_special_tokens_mask=True)
        special, ids = framed["special_tokens_mask"], framed["input_ids"]
        # The special tokens around a single text.
        self.prefix: list[int] = ids[: special.index(0)]
        self.suffix: list[int] = ids[len(ids) - special[::-1].index(0) :]
        # Rows of ids that came with no tokenizer leave one of numbers, and five special tokens.
        numbers = len(self.tokenizer) - SPECIAL_TOKENS
        ends = self.tokenizer.convert_ids_to_tokens([0, max(numbers - 1, 0)])
        self._numbers = numbers if ends == ["0", str(numbers - 1)] else None

    @abstractmethod
    def examples(self, row: Row, training: bool) -> list[Example]:
        """One for most tasks. A language model splits a long text, and has none for no text."""

    def given_ids(self, text: str) -> list[int] | None:
        """None for a text that the tokenizer can take."""
        if not isinstance(text, TokenIds):
            if self._numbers:
                raise data_error("the model has learnt from ids with no tokenizer; give input_ids")
            return None
        size = len(self.tokenizer)
        if any(id < 0 or (id >= size and not self._numbers) for id in text.ids):
            raise data_error(f"a token id is not below {size}; use the model's tokenizer")
        return [
            id if id < (self._numbers or size) else self.tokenizer.unk_token_id for id in text.ids
        ]

    def tokens(self, text: str) -> list[int]:
        """Without special ones."""
        if (ids := self.given_ids(text)) is None:
            return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
        if ids[: len(self.prefix)] == self.prefix:
            ids = ids[len(self.prefix) :]
        end = len(ids) - len(self.suffix)
        return ids[:end] if ids[end:] == self.suffix else ids

    def _given_sequence(self, ids: list[int], types: list[int]) -> Example:
        """Each text keeps the special token at its end. A pair's longer one is cut first."""
        if not ids:
            raise data_error("a row has no token ids; add some, or remove it")
        count = types.count(0) if types else len(ids)
        first, second = ids[:count], ids[count:]
        if len(ids) > self.max_length:
            ends = [[text.pop()] if text and self.suffix else [] for text in (first, second)]
            room = self.max_length - sum(map(len, ends))
            longer, shorter = (first, second) if len(first) > len(second) else (second, first)
            del shorter[room // 2 :]
            del longer[room - len(shorter) :]
            first, second = first + ends[0], second + ends[1]
        if self.config.get("type_vocab_size", 1) == 1:
            return {"input_ids": first + second}
        return {"input_ids": first + second, "token_type_ids": [0] * len(first) + [1] * len(second)}

    def sequence(self, row: Row) -> Example:
        """A text or a pair, with its special tokens, and cut to fit."""
        ids = self.given_ids(row[0])
        if isinstance(row[0], TokenIds):
            return self._given_sequence(ids or [], row[0].types)
        encoded = self.tokenizer(
            *([text] for text in row),
            truncation="longest_first",
            max_length=self.max_length,
            return_token_type_ids=self.config.get("type_vocab_size", 1) > 1,
            return_attention_mask=False,
        )
        return {key: values[0] for key, values in encoded.items()}

    def is_too_long(self, row: Row) -> bool:
        """For `sequence`."""
        if isinstance(row[0], TokenIds):
            return len(row[0].ids) > self.max_length
        ids = self.tokenizer(*([text] for text in row), verbose=False)["input_ids"]
        return len(ids[0]) > self.max_length

    def pad(self, examples: Sequence[Example]) -> Batch:
        lengths = torch.tensor([len(example["input_ids"]) for example in examples])
        width = int(lengths.max())
        fillers = {"input_ids": self.config.get("pad_token_id") or 0, "labels": NO_LABEL}
        batch = {
            key: torch.tensor([(e[key] + [fillers.get(key, 0)] * width)[:width] for e in examples])
            for key in examples[0]
        }
        places = torch.arange(width).repeat(len(examples), 1)
        if self.architecture.first_position:
            batch["position_ids"] = places + self.architecture.first_position(self.config)
        return batch | {"attention_mask": (places < lengths[:, None]).long()}

    def make_network(self) -> nn.Module:
        network: nn.Module = make_transformer(self.config)
        return network

    def encode(self, rows: Sequence[Row], training: bool) -> Batch:
        examples = [example for row in rows for example in self.examples(row, training)]
        if not examples:
            raise data_error("there is nothing to encode; give a row that is not empty")
        return self.pad(examples)

    def logits(self, network: Any, inputs: Batch, answer_mask: Tensor | None) -> Tensor:
        logits: Tensor = network(**inputs).logits
        return logits
