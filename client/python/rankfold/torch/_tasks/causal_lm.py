"""Predicts the next token."""

from rankfold.torch._architectures import Config
from rankfold.torch._rows import Row
from rankfold.torch._tasks._language_model import LanguageModel, equal_parts
from rankfold.torch._tasks._text import NO_LABEL, Example

LONGEST_ROW = 8192


def positions_of(config: Config) -> int:
    return int(min(config.get("n_positions") or config["max_position_embeddings"], LONGEST_ROW))


class CausalLm(LanguageModel):
    def examples(self, row: Row, training: bool) -> list[Example]:
        given = self.given_ids(row[0])
        ids = self.prefix + self.tokens(row[0]) if given is None else given
        if not ids:
            return []
        end_id = self.config["eos_token_id"] if training and given is None else None
        if isinstance(end_id, list):
            end_id = end_id[0]
        # A text's later tokens are scored with all that the model can see.
        length = self.max_length if training else positions_of(self.config)
        labels = [*ids[1:], NO_LABEL if end_id is None else end_id]
        parts = equal_parts(len(ids) - (end_id is None), length) or [(0, 0)]
        # The last token is an input even with no label, since its logits say what comes next.
        parts[-1] = (parts[-1][0], len(ids))
        return [{"input_ids": ids[start:end], "labels": labels[start:end]} for start, end in parts]
