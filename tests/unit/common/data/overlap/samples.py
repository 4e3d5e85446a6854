"""Tables of several kinds, from one whose rows never repeat to one whose rows mostly do."""

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.data.overlap.records import Records
from fedtally.common.data.spec import DataSettings


def measurements(rng, count):
    """Twelve real numbers."""
    return rng.normal(size=(count, 12))


def one_number(rng, count):
    """One real number, so that every row has a very near neighbour."""
    return rng.normal(size=(count, 1))


def survey(rng, count):
    """An age, a weight that follows it, and two answers. Some rows repeat by chance."""
    age = rng.integers(20, 60, count)
    return np.column_stack([age, age + rng.integers(0, 9, count), rng.integers(0, 2, (count, 2))])


def flags(rng, count):
    """Four answers of yes or no, and a skewed count. Most rows repeat by chance."""
    return np.column_stack([rng.random((count, 4)) < 0.3, rng.geometric(0.15, count)])


def wards(rng, count):
    """Forty columns that all follow from one of thirty wards, so they only seem varied."""
    return np.random.default_rng(0).normal(size=(30, 40))[rng.integers(0, 30, count)]


def records_of(inputs, labels=None, kind="features"):
    """Return the records of an array, by default all of one class."""
    values = np.asarray(inputs, np.float32)
    spec = DataSettings(classes=("0", "1"), input=kind, shape=values.shape[1:])
    labels = np.zeros(len(values), np.int64) if labels is None else labels
    return Records.of(Examples("data", spec, labels, lambda rows: values[rows]))
