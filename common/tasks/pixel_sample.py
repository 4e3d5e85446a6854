"""A weighted sample of each mask's pixels, which the evidence keeps in place of whole masks.

A sample is stored as a mask is, with `class + 256 * (weight - 1)` at each pixel. So a whole mask is
the sample whose weights are all 1, and a metric reads both alike. docs/segmentation.md has more.
"""

import math
from typing import Final, NamedTuple

import numpy as np
from scipy import ndimage

from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Integers

MAX_MASK_CLASSES: Final = 256
KEPT_PIXELS: Final = 2**16

_EDGE_WINDOW: Final = 5  # a pixel is on an edge if another class is within two pixels


class PixelSample(NamedTuple):
    """Some of one mask's pixels."""

    pixels: Integers
    """Their indices in the flattened mask."""
    weights: Integers
    """The number of pixels that each stands for. They sum to the size of the mask."""


def sample_size(masks: Integers, classes: int) -> int:
    """Return how many pixels are kept of each mask: at least one for each possible stratum."""
    return min(masks[0].size, max(KEPT_PIXELS // len(masks), 2 * classes))


def sample_pixels(mask: Integers, count: int, seed: int) -> PixelSample:
    """Draw `count` pixels, such that a weighted count of any kind of pixel is unbiased.

    Each class makes two strata: its edges, where most errors are, and its inside. A stratum is cut
    into runs, and one pixel is drawn from each. So the weighted count of each class is exact.
    """
    rng = generator(seed, "kept pixels")
    highest = ndimage.maximum_filter(mask, _EDGE_WINDOW)
    is_edge = highest != ndimage.minimum_filter(mask, _EDGE_WINDOW)
    strata = (2 * mask.astype(np.uint16) + is_edge).ravel()
    pixels = []
    weights = []
    for stratum, draws in _allocate(np.bincount(strata), count).items():
        in_stratum = np.flatnonzero(strata == stratum)
        bounds = np.arange(draws + 1) * len(in_stratum) // draws
        pixels.append(in_stratum[rng.integers(bounds[:-1], bounds[1:])])
        weights.append(np.diff(bounds))
    # Shuffled, or one mask's sample would match another's predictions stratum for stratum.
    order = rng.permutation(count)
    return PixelSample(np.concatenate(pixels)[order], np.concatenate(weights)[order])


def with_weights(classes: Integers, weights: Integers) -> Integers:
    """Return the values that store these pixels' classes and weights."""
    return classes + MAX_MASK_CLASSES * (weights.astype(np.int64) - 1)


def classes_and_weights(targets: Integers) -> tuple[Integers, Integers]:
    """Return the class and the weight of each pixel of some masks, whole or sampled."""
    extra_weights, classes = np.divmod(targets.astype(np.int64), MAX_MASK_CLASSES)
    return classes, extra_weights + 1


def _allocate(sizes: Integers, count: int) -> dict[int, int]:
    """Share `count` draws among the strata that have pixels, by the square roots of their sizes."""
    waiting = sorted(np.flatnonzero(sizes).tolist(), key=lambda stratum: sizes[stratum])
    roots = [math.isqrt(sizes[stratum]) for stratum in waiting]
    draws = {}
    # The smallest go first, so that what they can't use passes to the others.
    for index, stratum in enumerate(waiting):
        fair = math.ceil(count * roots[index] / sum(roots[index:]))
        room_in_others = int(sizes[waiting[index + 1 :]].sum())
        draws[stratum] = min(int(sizes[stratum]), max(fair, count - room_in_others))
        count -= draws[stratum]
    return draws
