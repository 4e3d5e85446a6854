"""What the starting model predicts, before any member has trained it."""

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


def start_predictions(task: Task, initial: Arrays, validation: Examples, seed: int) -> Floats:
    """Return the predictions of the starting model, and of other draws of it if it is random."""

    def predictions_of(weights: Arrays) -> Floats:
        outputs = run_inference(task, weights, validation)
        if outputs is None:
            raise RunError("The starting model's outputs are NaN or infinite.")
        return outputs.predictions

    predictions = [predictions_of(initial)]
    first = hash_of_arrays(initial)
    if hash_of_arrays(task.initial_weights(seed, validation)) != first:  # it was given, not drawn
        return np.stack(predictions)
    for draw in range(1, _DRAWS):
        start = task.initial_weights(derive_seed(seed, "other start", draw), validation)
        if hash_of_arrays(start) == first:  # nothing in it is random
            break
        predictions.append(predictions_of(start))
    return np.stack(predictions)
