"""Random seeds, which derive from (seed, purpose, round, member name) and never from history.

A purpose is hashed into results, so renaming one changes them.
"""

import hashlib
import json

import numpy as np


def derive_seed(seed: int, purpose: str, round_number: int = 0, name: str | int = "") -> int:
    """Return the seed for one purpose, from the study's seed."""
    digest = hashlib.sha256(json.dumps([seed, purpose, round_number, name]).encode()).digest()
    return int.from_bytes(digest[:7])


def generator(
    seed: int, purpose: str, round_number: int = 0, name: str | int = ""
) -> np.random.Generator:
    """Return a NumPy generator for one purpose, from the study's seed."""
    return np.random.default_rng(derive_seed(seed, purpose, round_number, name))
