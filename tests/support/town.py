"""A federation with enough classes and features for findings to have something to go on."""

import numpy as np

from tests.support.consortium import Consortium

CLASSES = np.array(["ant", "bee", "cow", "doe", "eel", "fox"])
CENTRES = 0.8 * np.random.default_rng(0).normal(size=(len(CLASSES), 24))
RECIPE = {"training.rounds": 8, "training.teacher-epochs": 8}

TASK = """\
from torch import nn

def net():
    return nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Linear(32, 6))
"""


def records(count, seed, classes=range(6), wrong=0.0, relabel=range(6), shift=0.0):
    """Draw examples, with the fraction `wrong` mislabelled, and class c called `relabel[c]`."""
    rng = np.random.default_rng(seed)
    truth = np.resize(classes, count)
    features = CENTRES[truth] + rng.normal(size=(count, 24)) + shift
    slips = (rng.random(count) < wrong) * rng.integers(1, 6, count)
    labels = (np.take(relabel, truth) + slips) % 6
    return {"features": features.astype(np.float32), "labels": CLASSES[labels]}


def town(root, **members):
    """Make a consortium of three sound members and those given."""
    sound = {"ash": records(180, 3), "beech": records(240, 4), "cherry": records(120, 5)}
    return Consortium.of(root, TASK, records(900, 1), records(900, 2), sound | members)


def report_of(made, **options):
    """Run round one under `RECIPE`, and return the run."""
    return made.run("--report-only", settings=RECIPE | options.pop("settings", {}), **options)
