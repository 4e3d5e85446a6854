"""The starting model, before any member has trained it, and what it predicts."""

from typing import Final

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.errors import RunError
from fedtally.common.model.inference import run_inference
from fedtally.common.model.task import Task
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.seeds import derive_seed
from fedtally.common.util.arrays import Arrays, Floats

# One random start can be far better than guessing, and its luck is no member's loss.
_DRAWS: Final = 8


def start_models(
    task: Task, initial: Arrays, validation: Examples | None, seed: int
) -> list[Arrays]:
    """Return the starting model, and other draws of it if it is random."""
    models = [initial]
    first = hash_of_arrays(initial)
    if hash_of_arrays(task.initial_weights(seed, validation)) != first:  # it was given, not drawn
        return models
    for draw in range(1, _DRAWS):
        start = task.initial_weights(derive_seed(seed, "other start", draw), validation)
        if hash_of_arrays(start) == first:  # nothing in it is random
            break
        models.append(start)
    return models


def start_predictions(task: Task, initial: Arrays, validation: Examples, seed: int) -> Floats:
    """Return the predictions of each of the `start_models` on the validation set."""
    predictions = []
    for weights in start_models(task, initial, validation, seed):
        outputs = run_inference(task, weights, validation)
        if outputs is None:
            raise RunError("The starting model's outputs are NaN or infinite.")
        predictions.append(outputs.predictions)
    return np.stack(predictions)
