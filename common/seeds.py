"""All randomness derives from (seed, purpose, round, member name), never from what ran before."""

import hashlib
import json

import numpy as np


def derive_seed(seed: int, purpose: str, round_number: int = 0, name: str = "") -> int:
    digest = hashlib.sha256(json.dumps([seed, purpose, round_number, name]).encode()).digest()
    return int.from_bytes(digest[:7])


def generator(
    seed: int, purpose: str, round_number: int = 0, name: str = ""
) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose, round_number, name))
