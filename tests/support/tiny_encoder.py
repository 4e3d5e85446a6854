"""A tiny text encoder that stands in for the text example's download."""

import re

import torch

from tests.support.consortium import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "text"


def save_tiny_model(folder):
    """Save an untrained encoder, with a tokenizer that knows the example's words."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = sorted(set(re.findall("[a-z]+", (EXAMPLE / "prepare.py").read_text().lower())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=128,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.05,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
