"""scikit-learn's digits in place of the paper's data sets."""

import numpy as np
from sklearn.datasets import load_digits

from fedtally.bench.paper import Source
from tests.support.consortium import fedtally

DIGITS = load_digits()
PIXELS, LABELS = np.round(DIGITS.images * 255 / 16).astype(np.uint8), DIGITS.target
BRIEF = {"training.rounds": 8, "amalgamation.min-steps": 60, "amalgamation.epochs": 2}


def source(data, out, examples=50):
    return Source(data, False, "small", examples, 1, out)


def bench(command, data, out, *flags, **settings):
    sets = [f"--set={key}={value}" for key, value in (BRIEF | settings).items()]
    result = fedtally("bench", command, "--data", data, "--out", out, *sets, *flags)
    assert result.exit_code == 0, result.output
