"""The tokenizer and the exported models, against Hugging Face's libraries."""

import json
import random
import subprocess

import pytest
import torch
from tokenizers import BertWordPieceTokenizer
from transformers import AutoModelForSequenceClassification

from examples.load_model import load_model
from tests.support.harness import PROBES
from tools.sample_text import documents, snippets

WORDS = """
Café NAÏVE Ångström İstanbul ΟΔΟΣ Straße ẞ ǅ Привет йод 東京タワー が 한국어 ภาษาไทย नमस्ते مَرحبا
😀 👩\u200d👩\u200d👧 ❤️ 1990–91 a—b don’t «oui» ¿qué? … ½ ﬁn Ｆｕｌｌ $5.00 a_b ©® 𠀀 \uf900 ≠ `
\u037e [SEP] a[MASK]b [sep] [[CLS]] [UNK [PAD][PAD] ##ing # e\u0301
"""
AWKWARD = [
    *WORDS.split(),
    *(f"a{c}b" for c in "\xa0\u200b\u2028\u3000\x00\x0b\x85\ufffd\ue000\xad"),
    *["\t", "\r\n", "", "a" * 100, "a" * 101, "é" * 100],
]


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("max_length", [12, 13, 512])
def test_wordpiece_gives_the_same_ids(tmp_path, lowercase, max_length):
    real = [row for texts in documents().values() for row in snippets(texts[:20], 40)[:150]]
    trained = BertWordPieceTokenizer(lowercase=lowercase)
    trained.train_from_iterator(real + AWKWARD[::2] * 2 + ["".join(AWKWARD[:30])], vocab_size=900)
    (vocabulary,) = trained.save_model(str(tmp_path))
    reference = BertWordPieceTokenizer(vocabulary, lowercase=lowercase)
    reference.enable_truncation(max_length)

    draw = random.Random(1)
    texts = real + AWKWARD
    texts += [draw.choice(["", " "]).join(draw.sample(AWKWARD, 4)) for _ in range(300)]
    rows = [[text] for text in texts] + [draw.sample(texts, 2) for _ in range(500)]
    printed = subprocess.check_output(
        [PROBES / "encode", vocabulary, str(int(lowercase)), str(max_length)],
        input="\n".join(map(json.dumps, rows)),
        text=True,
    )
    for row, line in zip(rows, printed.splitlines(), strict=True):
        expected = reference.encode(*row)
        assert json.loads(line) == [expected.ids, expected.type_ids.count(0)], row


@pytest.mark.parametrize(
    "method",
    [
        "comera { max_rank: 6 }",
        "comera { max_rank: 5 order: 3 target_ratio: 0.8 }",
        "comera { max_rank: 20 order: 1 target_ratio: 1 }",
        "comera { max_rank: 4 min_rank: 0 target_ratio: 0.3 }",
        "dense {}",
    ],
)
def test_transformers_recomputes_the_logits(tmp_path, method):
    spec = f"method {{ {method} }} optimizer {{ learning_rate: 0.01 }} training {{ max_steps: 60 }}"
    batch = json.loads(subprocess.check_output([PROBES / "logits", tmp_path, spec]))
    if method.startswith("dense"):
        model, report = AutoModelForSequenceClassification.from_pretrained(
            tmp_path, output_loading_info=True
        )
        assert not any(report.values()), report
    else:
        # Stock transformers must refuse it, not fill the matrices at random.
        with pytest.raises(ValueError, match="rankfold_bert"):
            AutoModelForSequenceClassification.from_pretrained(tmp_path)
        model = load_model(tmp_path)

    ids, types = torch.tensor([batch["ids"]]), torch.tensor([batch["types"]])
    rows = zip(batch["offsets"], batch["offsets"][1:], strict=False)
    logits = torch.cat([model(ids[:, a:b], token_type_ids=types[:, a:b]).logits for a, b in rows])
    torch.testing.assert_close(logits.flatten(), torch.tensor(batch["logits"]), atol=1e-4, rtol=0)
