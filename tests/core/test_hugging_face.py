"""The tokenizer and the exported models, against Hugging Face's libraries."""

import json
import random
import subprocess

import pytest
import torch
from tokenizers import (
    AddedToken,
    BertWordPieceTokenizer,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoModelForSequenceClassification

from tests.support.dense_model import load_model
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


def real_texts():
    return [row for texts in documents().values() for row in snippets(texts[:20], 40)[:150]]


def training_texts():
    return real_texts() + AWKWARD[::2] * 2 + ["".join(AWKWARD[:30])]


def assert_same_ids(reference, path, max_length, lowercase=False):
    reference.enable_truncation(max_length)
    draw = random.Random(1)
    texts = real_texts() + AWKWARD + ["it's  <s> a <mask>  b\n\n", " 12345 x\u2003<mask>", "  "]
    texts += [draw.choice(["", " "]).join(draw.sample(AWKWARD, 4)) for _ in range(300)]
    rows = [[text] for text in texts] + [draw.sample(texts, 2) for _ in range(500)]
    printed = subprocess.check_output(
        [PROBES / "encode", path, str(int(lowercase)), str(max_length)],
        input="\n".join(map(json.dumps, rows)),
        text=True,
    )
    for row, line in zip(rows, printed.splitlines(), strict=True):
        expected = reference.encode(*row)
        assert json.loads(line) == [expected.ids, expected.type_ids.count(0)], row


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("max_length", [12, 13, 512])
def test_wordpiece_gives_the_same_ids(tmp_path, lowercase, max_length):
    trained = BertWordPieceTokenizer(lowercase=lowercase)
    trained.train_from_iterator(training_texts(), vocab_size=900)
    (vocabulary,) = trained.save_model(str(tmp_path))
    reference = BertWordPieceTokenizer(vocabulary, lowercase=lowercase)
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(reference, vocabulary, max_length, lowercase)
    assert_same_ids(reference, tmp_path / "tokenizer.json", max_length)


def byte_pairs(*splitters, **options):
    tokenizer = Tokenizer(models.BPE())
    last = pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | options)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splitters, last])
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<s>", "<pad>", "</s>", AddedToken("<mask>", lstrip=True)],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator(training_texts(), trainer)
    return tokenizer


@pytest.mark.parametrize("style", ["roberta", "prefix space", "digits", "pattern"])
def test_byte_pairs_give_the_same_ids(tmp_path, style):
    if style == "digits":
        reference = byte_pairs(pre_tokenizers.Digits(individual_digits=True))
    elif style == "pattern":
        words = Regex(r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s+(?!\S)|\s+")
        reference = byte_pairs(pre_tokenizers.Split(words, "isolated"), use_regex=False)
        reference.normalizer = normalizers.NFC()
    else:
        reference = byte_pairs(add_prefix_space=style == "prefix space")
    if style == "roberta":
        reference.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    else:
        reference.post_processor = processors.TemplateProcessing(
            "<s> $A", "<s> $A </s> $B:1", [("<s>", 0), ("</s>", 2)]
        )
    reference.save(str(tmp_path / "tokenizer.json"))
    for max_length in (13, 512):
        assert_same_ids(reference, tmp_path / "tokenizer.json", max_length)


BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("style", ["unigram", "unigram with bytes", "pairs with bytes"])
def test_sentencepiece_models_give_the_same_ids(tmp_path, style, scheme):
    unigram = style.startswith("unigram")
    trained = Tokenizer(models.Unigram() if unigram else models.BPE(unk_token="<unk>"))
    trained.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    options = {"vocab_size": 700, "special_tokens": ["<s>", "</s>", "<unk>"]}
    trained.train_from_iterator(
        real_texts(),
        trainers.UnigramTrainer(unk_token="<unk>", **options)
        if unigram
        else trainers.BpeTrainer(**options),
    )
    file = json.loads(trained.to_str())
    if style.endswith("bytes"):
        vocabulary = file["model"]["vocab"]
        file["model"] |= {"byte_fallback": True, "fuse_unk": True}
        if unigram:
            vocabulary += [[token, -20.0] for token in BYTE_TOKENS]
        else:
            vocabulary |= {token: id for id, token in enumerate(BYTE_TOKENS, len(vocabulary))}
            file["pre_tokenizer"]["split"] = False
    reference = Tokenizer.from_str(json.dumps(file))
    reference.normalizer = normalizers.Replace(Regex(" {2,}"), " ")
    reference.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(reference, tmp_path / "tokenizer.json", 512)


@pytest.mark.parametrize(
    ("part", "component"),
    [
        ("model", models.WordLevel()),
        ("normalizer", normalizers.NFKC()),
        ("pre_tokenizer", pre_tokenizers.UnicodeScripts()),
    ],
)
def test_an_unsupported_component_is_refused_by_name(tmp_path, part, component):
    tokenizer = Tokenizer(models.BPE())
    setattr(tokenizer, part, component)
    tokenizer.save(str(tmp_path / "t.json"))
    done = subprocess.run(
        [PROBES / "encode", tmp_path / "t.json", "0", "9"], capture_output=True, text=True
    )
    assert f'the {part} "{type(component).__name__}" is not supported' in done.stderr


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
