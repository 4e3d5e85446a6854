"""The kinds of array that pass between modules, and the geometry that several of them need."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]

Arrays = dict[str, NDArray[Any]]
Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]


def layout_of(arrays: Mapping[str, NDArray[Any]]) -> Layout:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def unit_vectors(vectors: Floats) -> Floats:
    """Scale the last axis to length 1. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: Floats = vectors / np.where(lengths > 0, lengths, 1)
    return scaled


def means_by_label(rows: Floats, labels: Integers, classes: int) -> Floats:
    """The mean row of each class, and zeros for a class with none."""
    sums = np.zeros((classes, rows.shape[1]))
    np.add.at(sums, labels, rows)
    means: Floats = sums / np.maximum(np.bincount(labels, minlength=classes), 1)[:, None]
    return means


def principal_axes(rows: Floats, most: int) -> Floats:
    """As columns, the directions in which the rows vary, from the most varied down."""
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    varied: Floats = axes[:, variances > 1e-10 * variances[-1]]
    return varied[:, ::-1][:, :most]


def convex_mix(corners: Floats, point: Floats) -> Floats:
    """Weights, at least 0 and summing to 1, of the mix of the rows of `corners` nearest `point`."""
    # With the corners taken from the point, the scale of a solution doesn't change its direction.
    offsets = (corners - point).T
    system = np.vstack([offsets / (np.abs(offsets).max(initial=0) or 1), np.ones(len(corners))])
    weights, _ = nnls(system, np.r_[np.zeros(len(point)), 1])
    mix: Floats = weights / weights.sum()
    return mix
