"""Federations of two classes, ill and well, that train the `mlp` preset."""

import numpy as np

from tests.support.consortium import Consortium, fedtally


def cases(count, seed, ill=0.5, flipped=0.0, apart=0.5):
    """Draw examples, the fraction `ill` of them ill and the fraction `flipped` mislabelled."""
    rng = np.random.default_rng(seed)
    truth = rng.random(count) < ill
    features = rng.normal(size=(count, 12)) + apart * truth[:, None]
    labels = np.where(truth ^ (rng.random(count) < flipped), "ill", "well")
    return {"features": features.astype(np.float32), "labels": labels}


def clinics(root, validation, **members):
    """Make a consortium of these members, judged by accuracy and with no test set."""
    made = Consortium(root)
    made.sites.mkdir()
    np.savez(root / "validation.npz", **validation)
    for name, data in members.items():
        made.add(name, **data)
    options = ("--validation", root / "validation.npz", "--set=valuation.metric=accuracy")
    assert fedtally("init", made.study, *options).exit_code == 0
    return made
