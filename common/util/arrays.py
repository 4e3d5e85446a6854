"""Type aliases for arrays, and the geometry that several modules need."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]

Arrays = dict[str, NDArray[Any]]
"""Named arrays, such as a model's weights."""
Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]
"""The shape and dtype of each named array."""


def layout_of(arrays: Mapping[str, NDArray[Any]]) -> Layout:
    """Return each array's shape and dtype, by its name."""
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def unit_vectors(vectors: Floats) -> Floats:
    """Scale the last axis to length 1. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: Floats = vectors / np.where(lengths > 0, lengths, 1)
    return scaled


def means_by_label(rows: Floats, labels: Integers, classes: int) -> Floats:
    """Return the mean row of each class, and zeros for a class with none.

    `rows` has the shape (examples, features), and the result (classes, features).
    """
    sums = np.zeros((classes, rows.shape[1]))
    np.add.at(sums, labels, rows)
    means: Floats = sums / np.maximum(np.bincount(labels, minlength=classes), 1)[:, None]
    return means


def principal_axes(rows: Floats, most: int) -> Floats:
    """Return up to `most` principal components of the rows, the largest variance first.

    `rows` has the shape (examples, features), and the result (features, axes). Directions in which
    the rows don't vary are left out.
    """
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    varied: Floats = axes[:, variances > 1e-10 * variances[-1]]
    return varied[:, ::-1][:, :most]


def convex_mix(corners: Floats, point: Floats) -> Floats:
    """Return the weights of the convex combination of `corners` that is nearest to `point`.

    `corners` has the shape (corners, features), and `point` (features,). There is a weight for each
    corner. They are at least 0, and sum to 1.
    """
    from scipy.optimize import nnls  # slow to import, and every command imports this module

    # With the corners taken from the point, the scale of a solution doesn't change its direction.
    differences = (corners - point).T
    scale = np.abs(differences).max(initial=0) or 1
    system = np.vstack([differences / scale, np.ones(len(corners))])
    weights, _ = nnls(system, np.r_[np.zeros(len(point)), 1])
    mix: Floats = weights / weights.sum()
    return mix
