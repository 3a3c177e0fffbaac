#!/usr/bin/env python3
"""Renders a model's chat template as transformers does, and finds the answers in the text.

This file is also the program rankfold-jinja, which the server starts. So it imports nothing of
the package, and runs on Python 3.9.
"""

from __future__ import annotations

import datetime
import json
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox

Message = Mapping[str, str]
# A text, and the starts and ends of its answers.
ChatText = tuple[str, list[tuple[int, int]]]

MOST_BYTES = 1 << 30
MOST_SECONDS = 5
# Stands in for an answer.
MARK = "Because"


class TemplateError(Exception):
    pass


class _GenerationTag(jinja2.ext.Extension):  # type: ignore[misc,unused-ignore]
    """Some templates mark their answers so."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        )
        environment.filters["tojson"] = _to_json
        now = datetime.datetime.now().astimezone()
        self._variables = {
            **variables,
            "tools": None,
            "documents": None,
            "raise_exception": _refuse,
            "strftime_now": lambda layout: now.strftime(layout),
        }
        try:
            self._template = environment.from_string(source)
        except Exception as error:
            raise TemplateError(f"the chat template is not valid ({error}); correct it") from None

    def _text(self, messages: Sequence[Message]) -> str:
        opens = not messages or messages[-1]["role"] != "assistant"
        try:
            text: str = self._template.render(
                self._variables, messages=messages, add_generation_prompt=opens
            )
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise TemplateError(
                f"the chat template refuses these messages ({cause}); correct them or the template"
            ) from None
        return text

    def _answer(self, earlier: Sequence[Message], prompt: str, text: str) -> str:
        """The end of `text`, for a template that writes an answered prompt in another way."""
        head = self._text([*earlier, {"role": "assistant", "content": MARK}]).rpartition(MARK)[0]
        if not head or not text.startswith(head):
            raise TemplateError("the chat template hides where an answer starts; correct it")
        return text[len(head if prompt[-1:].isspace() else head.rstrip()) :]

    def ending(self) -> str:
        """What follows an answer."""
        turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": MARK}]
        return self._text(turns).rpartition(MARK)[2]

    def render(self, messages: Sequence[Message]) -> list[ChatText]:
        """Unless the last message is an answer, the text leads up to one."""
        if messages[-1]["role"] != "assistant":
            return [(self._text(messages), [])]
        texts: list[ChatText] = []
        for place, message in enumerate(messages):
            if message["role"] != "assistant" or not place:
                continue
            prompt, text = self._text(messages[:place]), self._text(messages[: place + 1])
            if not text.startswith(prompt):
                text = prompt + self._answer(messages[:place], prompt, text)
            # A template that rewrites earlier turns needs a text for each answer.
            earlier = texts.pop()[1] if texts and prompt.startswith(texts[-1][0]) else []
            texts.append((text, [*earlier, (len(prompt), len(text))]))
        return texts


def _in_bytes(text: str, answers: Sequence[tuple[int, int]]) -> list[Any]:
    return [text, [[len(text[:place].encode()) for place in answer] for answer in answers]]


def serve() -> None:
    """Answers each line of JSON with one: to null, then to a template, then to conversations."""
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    # Its signal ends the process. Each request earns more than an honest template takes.
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    for line in sys.stdin.buffer:
        request, reply = json.loads(line), None
        earned = 0.002 * len(request or ()) ** 2 + 1e-6 * len(line)
        left = signal.getitimer(signal.ITIMER_PROF)[0]
        signal.setitimer(signal.ITIMER_PROF, min(left + earned, MOST_SECONDS))
        try:
            if isinstance(request, dict):
                template = ChatTemplate(**request)
                reply = json.dumps(template.ending())
            elif request:
                reply = json.dumps([_in_bytes(*text) for text in template.render(request)])
        except TemplateError as error:
            reply = json.dumps({"error": str(error)})
        print(reply or "null", flush=True)


if __name__ == "__main__":
    serve()
