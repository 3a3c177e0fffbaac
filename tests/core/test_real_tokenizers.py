"""Published tokenizers, against transformers, on made-up texts in ten scripts."""

import json
import os
import random
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from tests.support.harness import PROBES

# Each script's letters and marks.
SCRIPTS = {
    "Latin": [(0x41, 0x7A), (0xC0, 0x17F), (0x300, 0x30C)],
    "Greek": [(0x386, 0x3CE)],
    "Cyrillic": [(0x400, 0x45F)],
    "Hebrew": [(0x5B0, 0x5EA)],
    "Arabic": [(0x621, 0x669), (0xFE70, 0xFEFC)],
    "Devanagari": [(0x901, 0x96F)],
    "Thai": [(0xE01, 0xE59)],
    "Hangul": [(0xAC00, 0xB0FF), (0x1100, 0x1175)],
    "Japanese": [(0x3041, 0x30FC), (0xFF61, 0xFF9F)],
    "Han": [(0x4E00, 0x51FF), (0xFF01, 0xFF5E)],
}
BETWEEN = [*"      ", "", "  ", ", ", "\n", "\t", "\xa0", "\u200d", " 12.5% ", " 😀", "'s ", "…"]
FETCH = """import sys, transformers
transformers.AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"""


def texts_in(ranges, tokenizer, draw):
    """Of the vocabulary's own words in that script, and of random letters."""
    letters = [chr(code) for first, last in ranges for code in range(first, last + 1)]
    known = set(letters)
    words = sorted(w for t in tokenizer.get_vocab() if (w := t.lstrip("▁Ġ")) and w[0] in known)

    def word():
        if words and draw.random() < 0.6:
            return draw.choice(words)
        return "".join(draw.choices(letters, k=draw.randint(1, 6)))

    return [
        "".join(word() + draw.choice(BETWEEN) for _ in range(draw.randint(1, 12)))
        for _ in range(300)
    ]


@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "distilbert/distilgpt2"],
)
def test_the_ids_are_identical(tmp_path, name):
    online = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    subprocess.run([sys.executable, "-c", FETCH, name, tmp_path], env=online, check=True)
    tokenizer, draw = AutoTokenizer.from_pretrained(tmp_path), random.Random(1)
    texts = [text for ranges in SCRIPTS.values() for text in texts_in(ranges, tokenizer, draw)]
    printed = subprocess.check_output(
        [PROBES / "encode", tmp_path / "tokenizer.json", "0", "512"],
        input="\n".join(json.dumps([text]) for text in texts),
        text=True,
    )
    expected = tokenizer(texts)["input_ids"]
    for text, ids, line in zip(texts, expected, printed.splitlines(), strict=True):
        assert json.loads(line)[0] == ids, text
