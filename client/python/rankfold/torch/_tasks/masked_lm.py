"""Fills in hidden tokens."""

import torch

from rankfold.torch._rows import Row
from rankfold.torch._tasks._language_model import LanguageModel, equal_parts
from rankfold.torch._tasks._masks import evaluation_places, hidden_count
from rankfold.torch._tasks._text import NO_LABEL, Example


class MaskedLm(LanguageModel):
    def examples(self, row: Row, training: bool) -> list[Example]:
        tokens = self.tokens(row[0])
        room = self.max_length - len(self.prefix) - len(self.suffix)
        parts = equal_parts(len(tokens), room)
        return [self._masked(tokens[start:end], training) for start, end in parts]

    def _masked(self, tokens: list[int], training: bool) -> Example:
        ids = self.prefix + tokens + self.suffix
        labels = [NO_LABEL] * len(ids)
        places = (
            torch.randperm(len(tokens))[: hidden_count(len(tokens))].tolist()
            if training
            else evaluation_places(ids, len(tokens))
        )
        for place in (len(self.prefix) + place for place in places):
            labels[place] = ids[place]
            # As in BERT, training leaves a tenth as they are, and makes a tenth random.
            draw = int(torch.randint(10, ())) if training else 2
            if draw > 0:
                ids[place] = self.mask_id
            if draw == 1:
                ids[place] = int(torch.randint(self.config["vocab_size"], ()))
        return {"input_ids": ids, "labels": labels}
