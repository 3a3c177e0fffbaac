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
MODELS = {
    "bert": ("BertForSequenceClassification", {"id2label": {0: "z", 1: "a", 2: "m"}}),
    "bert masked": ("BertForMaskedLM", {}),
    "roberta": ("RobertaForSequenceClassification", {"type_vocab_size": 1, "layer_norm_eps": 1e-3}),
    "roberta masked": ("RobertaForMaskedLM", {"type_vocab_size": 1}),
    "distilbert": ("DistilBertForSequenceClassification", {"hidden_dim": 72}),
    "distilbert masked": ("DistilBertForMaskedLM", {"hidden_dim": 72}),
    "llama": ("LlamaForCausalLM", {"num_key_value_heads": 2, "rope_theta": 500.0}),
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
    places = list(range(1, len(logits), 4)) if "Masked" in head else []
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
    gradients = {
        name: (ours[name] - parameter.grad).abs().max().item()
        for name, parameter in model.named_parameters()
        if "dense {}" in spec or name in ours
    }
    return (ours["logits"] - logits).abs().max().item(), max(gradients.values())
