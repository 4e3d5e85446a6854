"""Moves, which tell how far resampling a holdout takes a number from its value on the holdout.

A resample's own score is a sum of whole multiples of the examples' scores. A hundred such sums of
a small holdout can be solved for the examples, even with the multiples unknown. So a member turns
each number's moves by one secret rotation. That keeps every variance and covariance, between
models and between answers, and nothing else.
"""

import hashlib
from collections.abc import Sequence
from typing import Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Arrays, Booleans, Floats

_EXAMPLES_IN_THE_SEED: Final = 64


def secret_rotation(weightings: Floats) -> Floats:
    """Return a uniformly random rotation, as secret as the weightings: resamples x resamples."""
    counts = weightings[:_EXAMPLES_IN_THE_SEED].astype("<f8")
    rng = generator(int.from_bytes(hashlib.sha256(counts.tobytes()).digest()), "rotation")
    resamples = weightings.shape[1] - 1
    rotation, triangle = np.linalg.qr(rng.standard_normal((resamples, resamples)))
    uniform: Floats = rotation * np.sign(triangle.diagonal())  # QR alone favours some signs
    return uniform


def merged_moves(answers: Sequence[Arrays], pulls: Floats, name: str = "moves") -> Floats:
    """Return the moves of a merged number: models x resamples.

    `pulls` says how far it moves when a member's own moves by 1: (members,), or members x models.
    """
    moves = np.zeros(answers[0][name].shape)
    for answer, pull in zip(answers, pulls, strict=True):
        moves += pull[..., None] * answer[name]
    return moves


def matched_pulls(counts: Floats, is_in_own_score: Booleans) -> Floats:
    """Return the pulls that give a merged score its variance: (members,).

    The score is taken to be a mean of means, each over one kind of example, such as a class. Both
    arguments are members x kinds. Members without an own score can't move, so the rest move for
    them.
    """
    own_counts = counts * is_in_own_score
    own_variances = (_mean_weights(own_counts) ** 2 * own_counts).sum(axis=1)
    parts = (_mean_weights(counts.sum(axis=0)) ** 2 * counts).sum(axis=1)
    can_move = own_variances > 0
    pulls = np.zeros(len(counts))
    if can_move.any():
        shares = parts[can_move] / parts[can_move].sum()
        pulls[can_move] = np.sqrt(parts.sum() * shares / own_variances[can_move])
    return pulls


def _mean_weights(counts: Floats) -> Floats:
    """Return the weight of one example of each kind in a mean of means, along the last axis."""
    kinds = np.count_nonzero(counts, axis=-1, keepdims=True)
    weights: Floats = 1 / np.maximum(kinds * counts, 1)
    return weights
