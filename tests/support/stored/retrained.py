"""The federations that are stored with the truth: every coalition's score when retrained.

They were fixed before the forecast was run on them. Don't swap one for a better result.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

from tests.support.consortium import Consortium, fedtally
from tests.support.task_studies import rare_outcomes, shuffled
from tests.support.town import TASK, records

RETRAININGS = 3
ROUNDS = 10


class _Dealer:
    """Deals out a data set's examples at random, each at most once."""

    def __init__(self, dataset):
        self._features = dataset.data.astype(np.float32)
        self._labels = dataset.target
        self._classes = len(dataset.target_names)
        self._rng = np.random.default_rng(0)
        self._undealt = self._rng.permutation(len(self._labels))

    def deal(self, count, classes=None, wrong=0.0):
        """Return `count` examples of `classes`, with about the fraction `wrong` mislabelled."""
        rows = self._undealt
        if classes is not None:
            rows = rows[np.isin(self._labels[rows], classes)]
        assert len(rows) >= count
        rows = rows[:count]
        self._undealt = self._undealt[~np.isin(self._undealt, rows)]
        slips = (self._rng.random(count) < wrong) * self._rng.integers(1, self._classes, count)
        labels = (self._labels[rows] + slips) % self._classes
        return {"features": self._features[rows], "labels": labels}


def _with_the_mlp(root, validation, test, sites, *init_words):
    made = Consortium(root)
    made.sites.mkdir(parents=True)
    for name, arrays in sites.items():
        made.add(name, **arrays)
    np.savez(root / "validation.npz", **validation)
    np.savez(root / "test.npz", **test)
    data = ("--validation", root / "validation.npz", "--test", root / "test.npz")
    assert fedtally("init", made.study, *data, *init_words).exit_code == 0
    return made


def _digits_mislabelled(root):
    dealer = _Dealer(load_digits())
    validation, test = dealer.deal(300), dealer.deal(700)
    wrong = {"a": 0, "b": 0, "c": 0.2, "d": 0.4, "e": 0.7}
    sites = {name: dealer.deal(150, wrong=fraction) for name, fraction in wrong.items()}
    return _with_the_mlp(root, validation, test, sites)


def _digits_missing_classes(root):
    dealer = _Dealer(load_digits())
    validation, test = dealer.deal(300), dealer.deal(600)
    held = {"a": (0, 1), "b": (1, 2, 3), "c": (6, 7, 8, 9), "d": range(7), "e": range(10)}
    sites = {name: dealer.deal(120, classes) for name, classes in held.items()}
    return _with_the_mlp(root, validation, test, sites)


def _cancer_mixed(root):
    dealer = _Dealer(load_breast_cancer())
    validation, test = dealer.deal(120), dealer.deal(200)
    sites = {
        "benign-only": dealer.deal(40, classes=(1,)),
        "large": dealer.deal(100),
        "noisy": dealer.deal(80, wrong=0.35),
        "small": dealer.deal(25),
    }
    return _with_the_mlp(root, validation, test, sites)


def _synthetic_uneven(root):
    sizes = {"a": 18, "b": 36, "c": 72, "d": 144, "e": 288}
    sites = {name: records(size, seed) for seed, (name, size) in enumerate(sizes.items(), 3)}
    return Consortium.of(root, TASK, records(300, 1), records(1800, 2), sites)


def _synthetic_mixed(root):
    sites = {
        "large": records(240, 3),
        "narrow": records(120, 4, classes=(0, 1, 2)),
        "noisy": records(180, 5, wrong=0.5),
        "shifted": records(120, 6, shift=0.5),
        "small": records(48, 7),
        "swapped": records(120, 8, relabel=[0, 1, 4, 3, 2, 5]),
    }
    return Consortium.of(root, TASK, records(300, 1), records(1800, 2), sites)


def _rare_outcome_auroc(root):
    sizes = {"a": 60, "b": 120, "c": 240, "d": 480}
    sites = {name: rare_outcomes(size, seed) for seed, (name, size) in enumerate(sizes.items(), 3)}
    sites["shuffled"] = shuffled(rare_outcomes(300, 7))
    data = (rare_outcomes(600, 1), rare_outcomes(3000, 2), sites)
    return _with_the_mlp(root, *data, "--set=valuation.metric=auroc")


def _diabetes_r2(root):
    features, targets = load_diabetes(return_X_y=True)
    parts = np.split(np.random.default_rng(0).permutation(len(targets)), [100, 230, 250, 290, 390])
    validation, test, small, middling, large, other = (
        {"features": features[rows].astype(np.float32), "labels": targets[rows]} for rows in parts
    )
    sites = {"large": large, "middling": middling, "shuffled": shuffled(other), "small": small}
    recipe = ("--set=training.optimizer=adamw", "--set=training.learning-rate=0.003")
    return _with_the_mlp(root, validation, test, sites, "--task=regression", *recipe)


FEDERATIONS = {
    "digits-mislabelled": _digits_mislabelled,
    "digits-missing-classes": _digits_missing_classes,
    "cancer-mixed": _cancer_mixed,
    "synthetic-uneven": _synthetic_uneven,
    "synthetic-mixed": _synthetic_mixed,
    "rare-outcome-auroc": _rare_outcome_auroc,
    "diabetes-r2": _diabetes_r2,
}
