"""The arrays of a `TrainMany` request and of its answer, whose first axis is the models."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Arrays, Layout, layout_of

FIRST_STACKED_ROUND: Final = 2
"""In the first round, coalitions have the main model's weights and share its training."""

_TRAINED: Final = ".trained"
"""Which of an answer's models are there. The others are zeros. No state_dict can have this name."""


def joined(models: Sequence[Arrays]) -> Arrays:
    """Return models as one set of arrays."""
    return {key: np.stack([model[key] for model in models]) for key in models[0]}


def model_in(arrays: Arrays, row: int) -> Arrays:
    """Return a view of one of the models that were joined."""
    return {key: array[row, ...] for key, array in arrays.items() if key != _TRAINED}


def answer_layout(request_arrays: Arrays, models: int) -> Layout:
    """Return the layout of the answer to a request with these arrays."""
    return layout_of(request_arrays) | {_TRAINED: ((models,), np.dtype(np.bool_))}


def empty_answer(request_arrays: Arrays, models: int) -> Arrays:
    """Return an answer that has no model yet."""
    layout = answer_layout(request_arrays, models)
    return {key: np.zeros(shape, dtype) for key, (shape, dtype) in layout.items()}


def add_to_answer(answer: Arrays, row: int, model: Arrays) -> None:
    """Put a trained model in its row of the answer, unless it has diverged or lost its shape."""
    is_whole = layout_of(model) == layout_of(model_in(answer, row))
    if is_whole and all(np.isfinite(array).all() for array in model.values()):
        for key, array in model.items():
            answer[key][row] = array
        answer[_TRAINED][row] = True


def models_in_answer(answer: Arrays) -> dict[int, Arrays]:
    """Return the models that an answer has, by their rows."""
    return {row: model_in(answer, row) for row in np.flatnonzero(answer[_TRAINED]).tolist()}
