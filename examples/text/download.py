"""Saves a pretrained model and its tokenizer in the study, whose hash and kits then hold them."""

import sys
from pathlib import Path

from transformers import AutoModel, AutoTokenizer

for part in (AutoModel, AutoTokenizer):
    part.from_pretrained(sys.argv[1]).save_pretrained(Path(__file__).parent / "study" / "encoder")
