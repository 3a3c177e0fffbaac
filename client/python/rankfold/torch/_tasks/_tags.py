"""The tags of words, and the entities that they mark, by the server's rules."""

import re
from collections.abc import Sequence
from typing import NamedTuple

PREFIXED = re.compile(r"([BIESLU])(?:[-_](.+))?", re.IGNORECASE | re.DOTALL)


class Entity(NamedTuple):
    """The words from `begin` up to `end`."""

    begin: int
    end: int
    type: str


def mark_entities(labels: Sequence[str]) -> bool:
    if any(len(label) > 2 and PREFIXED.fullmatch(label) for label in labels):
        return True
    return "O" in labels and all(label in "OBIESLU" or len(label) > 2 for label in labels)


def entities_of(tags: Sequence[str]) -> list[Entity]:
    entities: list[Entity] = []
    is_open = False
    for index, tag in enumerate(tags):
        if tag in ("O", "o"):
            is_open = False
            continue
        parts = PREFIXED.fullmatch(tag)
        prefix, kind = (parts[1].upper(), parts[2] or "") if parts else ("I", tag)
        joins = is_open and prefix in "IEL" and entities[-1].type == kind
        entities.append(Entity(entities.pop().begin if joins else index, index + 1, kind))
        is_open = prefix in "BI"
    return entities


def as_bio(tags: Sequence[str]) -> list[str]:
    bio = ["O"] * len(tags)
    for begin, end, kind in entities_of(tags):
        for index in range(begin, end):
            bio[index] = ("B" if index == begin else "I") + (kind and f"-{kind}")
    return bio
