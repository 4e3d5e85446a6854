"""Consortia whose members judge models, with holdouts that a test can read."""

import numpy as np

from fedtally.client.app import refusal
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import body_of
from fedtally.common.protocol.requests import Evaluate
from tests.support.consortium import TASK, Consortium, blobs, fedtally

SIZES = {"ash": 60, "beech": 90, "cherry": 45}


def add_judge(made, name, examples, seed, holdout=45, **options):
    """Add a member that names its own holdout."""
    train, val = blobs(examples, seed, **options), blobs(holdout, 100 + seed, **options)
    arrays = {"x": train["features"], "y": train["labels"]}
    made.add(name, **arrays, x_val=val["features"], y_val=val["labels"])


def judging_consortium(root, *init_words, given="--sample"):
    """Make a consortium of three judges. `given` is the option by which `init` gets its data."""
    made = Consortium(root)
    made.sites.mkdir(parents=True)
    made.study.mkdir()
    made.write_task(TASK)
    for seed, (name, size) in enumerate(SIZES.items(), start=3):
        add_judge(made, name, size, seed)
    np.savez(root / "given.npz", **blobs(60, 1))
    words = [given, root / "given.npz", "--model", "task:net", "--set", "data.holdout=0.2"]
    result = fedtally("init", made.study, *words, *init_words)
    assert result.exit_code == 0, result.output
    return made


def holdouts_of(made, names):
    """Return these members' holdouts as one set: the features, and the labels."""
    sites = [np.load(made.sites / f"{name}.npz") for name in names]
    return tuple(np.concatenate([site[key] for site in sites]) for key in ("x_val", "y_val"))


def probabilities(weights, features):
    """Run `TASK`'s model in NumPy."""
    hidden = (features @ weights["0.weight"].T + weights["0.bias"]).clip(min=0)
    odds = np.exp(hidden @ weights["2.weight"].T + weights["2.bias"])
    return odds / odds.sum(axis=1, keepdims=True)


def evaluation_in(message):
    """Return a message's request if it is one to judge models, or else None."""
    if message.metadata.message_type == Evaluate.message_type:
        return body_of(message.content, Evaluate)
    return None


def refusing(*names, fault=Fault.FOREIGN_MODELS):
    """Return an interception under which these members don't judge foreign models."""

    def intercept(name, message, answer):
        request = evaluation_in(message)
        if name in names and request and request.foreign:
            return refusal(message, fault)
        return answer(message)

    return intercept
