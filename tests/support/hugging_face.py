"""Tiny random models from transformers, and Rankfold's answers to the same batch."""

import itertools
import json
import subprocess

import torch
import transformers
from safetensors.torch import load_file

from tests.support.harness import PROBES

SIZES = {
    "vocab_size": 260,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "intermediate_size": 72,
    "max_position_embeddings": 66,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 40,
}
MODERN = {"local_attention": 10, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
MODERN |= {"cls_token_id": 0, "sep_token_id": 2}
MODELS = {
    "bert": ("BertForSequenceClassification", {"id2label": {0: "z", 1: "a", 2: "m"}}),
    "bert masked": ("BertForMaskedLM", {}),
    "roberta": ("RobertaForSequenceClassification", {"type_vocab_size": 1, "layer_norm_eps": 1e-3}),
    "roberta masked": ("RobertaForMaskedLM", {"type_vocab_size": 1}),
    "distilbert": ("DistilBertForSequenceClassification", {"hidden_dim": 72}),
    "distilbert masked": ("DistilBertForMaskedLM", {"hidden_dim": 72}),
    "llama": ("LlamaForCausalLM", {"num_key_value_heads": 2, "rope_theta": 500.0}),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", {"type_vocab_size": 1}),
    "bert tokens": ("BertForTokenClassification", {"id2label": {0: "O", 1: "B-a", 2: "I-a"}}),
    "roberta tokens": ("RobertaForTokenClassification", {"type_vocab_size": 1, "num_labels": 3}),
    "modernbert": ("ModernBertForSequenceClassification", MODERN | {"classifier_pooling": "mean"}),
    "modernbert first": ("ModernBertForSequenceClassification", MODERN),
    "modernbert masked": ("ModernBertForMaskedLM", MODERN),
    "modernbert tokens": ("ModernBertForTokenClassification", MODERN),
    "gpt2": ("GPT2LMHeadModel", {"n_inner": 72, "bos_token_id": 0, "eos_token_id": 2}),
    "qwen2": ("Qwen2ForCausalLM", {"num_key_value_heads": 2}),
    "llama 3": ("LlamaForCausalLM", {"rope_parameters": LLAMA_3}),
    "llama tied": ("LlamaForCausalLM", {"tie_word_embeddings": True}),
}


def tiny_model(kind):
    name, options = MODELS[kind]
    family = getattr(transformers, name)
    torch.manual_seed(1)
    model = family(family.config_class(**SIZES, **options)).eval()
    # At their initial values, biases and norms could be swapped unnoticed.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def compare(model, folder, scratch, spec="method { dense {} }"):
    """The largest differences in the logits, and in the gradients that both sides have."""
    draw = torch.Generator().manual_seed(2)
    config, head = model.config, type(model).__name__
    rows = [torch.randint(4, config.vocab_size, (n,), generator=draw) for n in (5, 61, 30)]
    types = [(torch.arange(len(row)) > 2).long() for row in rows]
    outputs = []
    for row, kinds in zip(rows, types, strict=True):
        more = {"token_type_ids": kinds[None]} if config.model_type == "bert" else {}
        outputs.append(model(row[None], **more).logits.flatten(0, -2))
    logits = torch.cat(outputs)
    places = list(range(1, len(logits), 4)) if "Masked" in head or "Token" in head else []
    logits = logits[places] if places else logits
    labels = torch.randint(logits.shape[1], (len(logits),), generator=draw)
    model.zero_grad()
    torch.nn.functional.cross_entropy(logits, labels).backward()

    batch = {
        "ids": torch.cat(rows).tolist(),
        "positions": [i for row in rows for i in range(len(row))],
        "dropout_seeds": torch.cat(rows).tolist(),
        "token_types": torch.cat(types).tolist(),
        "offsets": [0, *itertools.accumulate(map(len, rows))],
        "labels": labels.tolist(),
        "target_tokens": places,
    }
    out = scratch / "gradients.safetensors"
    subprocess.run(
        [PROBES / "gradients", folder, spec, out], input=json.dumps(batch), text=True, check=True
    )
    ours = load_file(out)
    # GPT-2's own layers hold their weights the other way round.
    ours |= {name: own.T for name, own in ours.items() if ".c_" in name and own.dim() == 2}
    gradients = {
        name: (ours[name] - parameter.grad).abs().max().item()
        for name, parameter in model.named_parameters()
        if "dense {}" in spec or name in ours
    }
    return (ours["logits"] - logits).abs().max().item(), max(gradients.values())
