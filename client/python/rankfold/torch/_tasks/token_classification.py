"""Gives each word of a text a tag. The logits have a row for each word of the batch."""

import ast
import bisect
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import regex
import torch
from torch import Tensor

from rankfold._tables import cell
from rankfold.torch._architectures import Config
from rankfold.torch._rows import Row, text_of
from rankfold.torch._tasks._classifier import label_ids, labels_of
from rankfold.torch._tasks._tags import Entity, as_bio, entities_of, mark_entities
from rankfold.torch._tasks._task import Batch, Infer, Prediction
from rankfold.torch._tasks._text import Example, TextTask

# The server's, for a text that does not come in words.
WORD = regex.compile(r"https?://\S+|\p{Han}|[@#]?(?:(?!\p{Han})[\p{L}\p{M}\p{N}_])+|\S")
WORD_COLUMNS = ("tokens", "words", "token", "word")
QUOTED = regex.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


def _unquoted(item: str) -> str:
    """As JSON or Python writes a text."""
    try:
        return str(json.loads(item))
    except ValueError:
        return str(ast.literal_eval(item))


class Words(str):
    """A text that came in words, with a space between two."""

    words: list[str]


def _places(text: str) -> list[tuple[int, int]]:
    if not isinstance(text, Words):
        return [match.span() for match in WORD.finditer(text)]
    starts = itertools.accumulate((len(word) + 1 for word in text.words), initial=0)
    return [(start, start + len(word)) for start, word in zip(starts, text.words, strict=False)]


class TokenClassification(TextTask):
    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        self.labels = labels_of(config)
        self.other_columns = [(name,) for name in (*WORD_COLUMNS, "text", "sentence")]
        self._entities = mark_entities(self.labels)
        self._room = self.max_length - len(self.prefix) - len(self.suffix)
        # A byte-level vocabulary has the space before a word in its first piece.
        splitter = repr(self.tokenizer.backend_tokenizer.pre_tokenizer)
        self._space = " " if "ByteLevel" in splitter else ""

    def row_of(self, row: Any, columns: Sequence[str]) -> Row | None:
        value = cell(row.get(columns[0]) if isinstance(row, Mapping) else row)
        if isinstance(row, Mapping) and isinstance(value, str) and columns[0] in WORD_COLUMNS:
            listed = value.startswith("[") and value.endswith("]")
            value = list(map(_unquoted, QUOTED.findall(value))) if listed else value.split()
        if not isinstance(value, list):
            return None
        words = list(map(text_of, value))
        text = Words(" ".join(words))
        text.words = words
        return [text]

    def _windows(self, starts: list[int]) -> Iterator[tuple[int, int, int, int]]:
        """The words that each answers, and its pieces, which include some context."""
        margin = self._room // 8
        core = self._room if starts[-1] <= self._room else self._room - 2 * margin
        first = 0
        while first < len(starts) - 1:
            end = bisect.bisect_right(starts, starts[first] + core) - 1
            left = starts[bisect.bisect_left(starts, starts[first] - margin)]
            yield first, end, left, starts[bisect.bisect_right(starts, starts[end] + margin) - 1]
            first = end

    def examples(self, row: Row, training: bool) -> list[Example]:
        longest, unknown = self._room - 2 * (self._room // 8), [self.tokenizer.unk_token_id or 0]
        words = [
            self.tokens(self._space + row[0][begin:end])[:longest] or unknown
            for begin, end in _places(row[0])
        ]
        starts = list(itertools.accumulate(map(len, words), initial=0))
        pieces = list(itertools.chain.from_iterable(words))
        examples = []
        for first, end, left, right in self._windows(starts):
            ids = self.prefix + pieces[left:right] + self.suffix
            answered = {len(self.prefix) + start - left for start in starts[first:end]}
            mask = [int(place in answered) for place in range(len(ids))]
            examples.append({"input_ids": ids, "answer_mask": mask})
        return examples

    def encode_labels(self, labels: Sequence[Any]) -> Tensor:
        rows = [list(map(text_of, tags)) for tags in labels]
        tags = itertools.chain.from_iterable(map(as_bio, rows) if self._entities else rows)
        return torch.tensor(label_ids(self.labels, tags))

    def count_answers(self, rows: Sequence[Row]) -> int:
        return sum(len(_places(text)) for (text,) in rows)

    def logits(self, network: Any, inputs: Batch, answer_mask: Tensor | None) -> Tensor:
        logits = super().logits(network, inputs, None)
        return logits if answer_mask is None else logits[answer_mask.bool()]

    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        windows = [example for row in rows for example in self.examples(row, False)]
        answers: list[tuple[float, int]] = []
        for start in range(0, len(windows), batch_size):
            shares, ids = infer(self.pad(windows[start : start + batch_size])).softmax(1).max(1)
            answers += zip(shares.tolist(), ids.tolist(), strict=True)
        remaining = iter(answers)
        return [self._describe(text, remaining) for (text,) in rows]

    def _describe(self, text: str, answers: Iterator[tuple[float, int]]) -> Prediction:
        places = _places(text)
        own = list(itertools.islice(answers, len(places)))
        tags = [self.labels[id] for _, id in own]
        each_word = [Entity(index, index + 1, tag) for index, tag in enumerate(tags)]
        entities = []
        for first, end, kind in entities_of(tags) if self._entities else each_word:
            start, stop = places[first][0], places[end - 1][1]
            score = sum(share for share, _ in own[first:end]) / (end - first)
            span = {"label": kind, "start": start, "end": stop, "text": text[start:stop]}
            entities.append(span | {"score": score})
        return {"entities": entities} | ({"tags": tags} if isinstance(text, Words) and tags else {})
