"""Classifying through a masked language model's head."""

import re
from typing import Any

from torch import Tensor

from rankfold._numbers import ASCII_SPACE
from rankfold.torch._architectures import apply_masked_head
from rankfold.torch._rows import Row, data_error
from rankfold.torch._tasks._task import Batch
from rankfold.torch._tasks._text import Example, TextTask


def _trailing_space(literal: str) -> str:
    """Byte pairs join a space to the word after it."""
    return " " if literal.endswith(" ") else ""


class Prompt:
    def __init__(self, task: TextTask) -> None:
        own, self._task = task.config["rankfold"], task
        parts = re.split("<([^<>]+)>", own["prompt"])
        # A slot stands between each two literals.
        self._literals, self._slots = parts[::2], parts[1::2]
        space = _trailing_space(self._literals[self._slots.index("mask")])
        words = (own["label_words"][label] for label in task.labels)
        self._label_tokens = [task.tokens(space + word)[0] for word in words]

    def _tokenise(self, row: Row) -> tuple[list[list[int]], list[list[int]], int]:
        """The pieces, those of them that are the row's texts, and which is the mask.

        They are tokenised apart, so that a long text is cut and never the prompt.
        """
        task = self._task
        texts: list[list[int]] = []
        pieces, mask = [task.prefix], 0
        for literal, slot in zip(self._literals, self._slots, strict=False):
            space = _trailing_space(literal)
            pieces.append(task.tokens(literal.removesuffix(space)))
            if slot == "mask":
                mask = len(pieces)
                pieces.append([task.mask_id])
            else:
                texts.append(task.tokens(space + row[len(texts)].strip(ASCII_SPACE)))
                pieces.append(texts[-1])
        pieces += [task.tokens(self._literals[-1]), task.suffix]
        return pieces, texts, mask

    def cuts(self, row: Row) -> bool:
        return sum(map(len, self._tokenise(row)[0])) > self._task.max_length

    def example(self, row: Row) -> Example:
        pieces, texts, mask = self._tokenise(row)
        if (excess := sum(map(len, pieces)) - self._task.max_length) > 0:
            room = sum(map(len, texts)) - excess
            shorter, longer = sorted([[], *texts], key=len)[-2:]
            del shorter[room // 2 :]
            del longer[room - len(shorter) :]
        ids = [id for piece in pieces for id in piece]
        place = sum(map(len, pieces[:mask]))
        return {"input_ids": ids, "answer_mask": [int(i == place) for i in range(len(ids))]}

    def logits(self, network: Any, inputs: Batch, answer_mask: Tensor | None) -> Tensor:
        if answer_mask is None:
            raise data_error("a prompted model needs the place of its mask; use encode")
        states = network.base_model(**inputs).last_hidden_state[answer_mask.bool()]
        return apply_masked_head(self._task.architecture, network, states)[:, self._label_tokens]
