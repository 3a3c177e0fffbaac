"""Writes the answers of conversations."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rankfold._chat_template import ChatTemplate, ChatText, TemplateError
from rankfold._tables import cell
from rankfold.torch._architectures import Config
from rankfold.torch._rows import Row, data_error, folded, text_of
from rankfold.torch._tasks._language_model import LanguageModel
from rankfold.torch._tasks._task import Infer, Prediction
from rankfold.torch._tasks._text import NO_LABEL, Example
from rankfold.torch._tasks.causal_lm import positions_of

# core/data/conversation_rows.cc has the same names.
CHAT_NAMES = ("messages", "conversations", "conversation")
PROMPT_NAMES = ("instruction", "prompt", "question", "query", "input")
CONTEXT_NAMES = ("input", "context", "question")
ANSWER_NAMES = ("output", "completion", "response", "answer")
SYSTEM_NAMES = ("system", "systemprompt")
ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation"), "tool"),
}
LISTED_MESSAGES = r"""\[\s*\{\s*['"](?:role|content|from|value)['"]"""
USUAL_NEW_TOKENS = 256

Messages = list[dict[str, str]]


def _message(given: Any) -> dict[str, str]:
    try:
        content = given.get("content", given.get("value"))
        parts = [content] if isinstance(content, str) else [part["text"] for part in content]
        role = ROLES[given.get("role", given.get("from")).strip().lower()]
        if not given.get("tool_calls") and given.get("weight") != 0:
            return {"role": role, "content": "".join(parts)}
    except (AttributeError, KeyError, TypeError):
        pass
    raise data_error(f"a message is {given!r:.80}; give a known role, and only text")


def _listed(value: Any, start: str) -> list[Any] | None:
    """A list, or the JSON of one that has this start."""
    if not (isinstance(plain := cell(value), str) and re.match(start, plain)):
        return plain if isinstance(plain, list) else None
    try:
        return list(json.loads(plain))
    except ValueError:
        raise data_error(f"a cell holds {plain!r:.60}; give a list, or its JSON") from None


def _append(messages: Messages, role: str, value: Any) -> None:
    if (listed := _listed(value, LISTED_MESSAGES)) is not None:
        messages += map(_message, listed)
    elif (text := text_of(value)).strip():
        if messages and messages[-1]["role"] == role:
            text = messages.pop()["content"] + "\n\n" + text
        messages.append({"role": role, "content": text})


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


class InstructionTuning(LanguageModel):
    """Its rows are one text: the messages, as JSON."""

    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        self.other_columns = [(name,) for name in (*CHAT_NAMES, *PROMPT_NAMES)]
        try:
            self._template = ChatTemplate(
                self.tokenizer.get_chat_template(), self.tokenizer.special_tokens_map
            )
        except TemplateError as error:
            raise ValueError(str(error)) from None
        stops = json.loads((folder / "generation_config.json").read_bytes())["eos_token_id"]
        self._stops: list[int] = stops if isinstance(stops, list) else [stops]

    def make_network(self) -> nn.Module:
        from transformers import GenerationConfig

        self._network: Any = super().make_network()
        self._network.generation_config = GenerationConfig(
            max_new_tokens=USUAL_NEW_TOKENS, eos_token_id=self._stops, pad_token_id=self._stops[0]
        )
        network: nn.Module = self._network
        return network

    def row_of(self, row: Any, columns: Sequence[str]) -> Row:
        messages: Messages = []
        cells = {folded(k): v for k, v in row.items()} if isinstance(row, Mapping) else {}
        names = list(map(folded, columns))
        if names[0] in PROMPT_NAMES:
            names[1:] = [name for name in CONTEXT_NAMES if name != names[0]]
        _append(messages, "system", next((cells[n] for n in SYSTEM_NAMES if n in cells), None))
        for prompt, answer in _listed(cells.get("history"), r"\[") or ():
            _append(messages, "user", prompt)
            _append(messages, "assistant", answer)
        if isinstance(row, tuple) and not isinstance(row[0], Mapping):
            for value in row:
                _append(messages, "user", value)
        elif not isinstance(row, Mapping):
            _append(messages, "user", row)
        for name in names:
            _append(messages, "user", cells.get(name))
        if names[0] not in CHAT_NAMES:
            _append(messages, "assistant", next((cells[n] for n in ANSWER_NAMES if n in cells), ""))
        if len(messages) > 1 and messages[0] == messages[1] and messages[0]["role"] == "system":
            del messages[0]
        if all(message["role"] != "user" for message in messages):
            raise data_error("a row has no prompt; add one, or remove the row")
        return [json.dumps(messages)]

    def _render(self, messages: Messages) -> list[ChatText]:
        try:
            return self._template.render(messages)
        except TemplateError as error:
            raise data_error(str(error)) from None

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def examples(self, row: Row, training: bool) -> list[Example]:
        examples = []
        length = self.max_length if training else positions_of(self.config)
        for text, answers in self._render(json.loads(row[0])):
            ids = self._ids(text)
            labels = [NO_LABEL] * len(ids)
            spans = [[_shared_length(ids, self._ids(text[:at])) for at in own] for own in answers]
            for begin, end in spans:
                labels[begin:end] = ids[begin:end]
            # A row loses its end, unless that would leave nothing of an answer.
            start = spans[0][0] - length // 2 if spans and spans[0][0] > length else 0
            kept = slice(start, start + length)
            examples.append({"input_ids": ids[kept], "labels": [*labels[1:], NO_LABEL][kept]})
        return examples

    def _prompt(self, row: Row) -> list[int]:
        messages = json.loads(row[0])
        while messages[-1]["role"] == "assistant":
            messages.pop()
        ids = self._ids(self._render(messages)[0][0])
        if len(ids) >= positions_of(self.config):
            raise data_error(f"a prompt has {len(ids)} tokens; shorten it, so that an answer fits")
        return ids

    def predict(self, rows: Sequence[Row], infer: Infer, batch_size: int) -> list[Prediction]:
        prompts = list(map(self._prompt, rows))
        longest = max(map(len, prompts))
        most = self._network.generation_config.max_new_tokens
        room = positions_of(self.config) - longest
        # One long prompt must not cut the others' answers short.
        if room < most and len(rows) > 1:
            return [self.predict([row], infer, 1)[0] for row in rows]
        ids = torch.tensor([[-1] * (longest - len(own)) + own for own in prompts])
        ids = ids.to(self._network.device)
        written = self._network.generate(
            ids.clamp_min(0), attention_mask=(ids >= 0).long(), max_new_tokens=min(most, room)
        )
        return [self._answer(own) for own in written[:, longest:].tolist()]

    def _answer(self, ids: list[int]) -> Prediction:
        end = next((place for place, id in enumerate(ids) if id in self._stops), len(ids))
        return {
            "completion": self.tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False),
            "tokens": end,
            "finish_reason": "stop" if end < len(ids) else "length",
        }
