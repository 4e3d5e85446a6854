"""Small studies of every task, drawn at random from a model whose truth is known."""

import numpy as np

from tests.support.consortium import NAMED, Consortium, fedtally

SLOPES = np.array([1.0, -0.8, 0.6, 0.4, 0.0, 0.0])
SIZES = {"ash": 160, "beech": 240, "cherry": 120}

_UNET = """
from torch import nn


def net():
    return nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1))
"""


def _features(count, rng):
    return rng.normal(size=(count, len(SLOPES))).astype(np.float32)


def rare_outcomes(count, seed):
    """Draw two classes, of which the second is about one example in seven."""
    rng = np.random.default_rng(seed)
    features = _features(count, rng)
    logits = 1.5 * features @ SLOPES - 3
    return {"features": features, "labels": (rng.logistic(size=count) < logits).astype(np.int64)}


def quantities(count, seed):
    """Draw targets around 50, of whose variance about 90 % can be explained."""
    rng = np.random.default_rng(seed)
    features = _features(count, rng)
    return {"features": features, "labels": 50 + 10 * features @ SLOPES + rng.normal(0, 5, count)}


def assays(count, seed):
    """Draw three labels for each example, with about 30 % of them missing."""
    rng = np.random.default_rng(seed)
    features = _features(count, rng)
    logits = 2 * features @ np.column_stack([np.roll(SLOPES, shift) for shift in range(3)]) - 1
    labels = (rng.logistic(size=logits.shape) < logits).astype(np.float32)
    return {
        "features": features,
        "labels": np.where(rng.random(labels.shape) < 0.3, np.nan, labels),
    }


def lifetimes(count, seed):
    """Draw times and events under proportional hazards, with about a third censored."""
    rng = np.random.default_rng(seed)
    features = _features(count, rng)
    times = rng.exponential(100 * np.exp(-features @ SLOPES))
    ends = rng.exponential(250, count)
    labels = np.column_stack([np.ceil(np.minimum(times, ends)), times <= ends])
    return {"features": features, "labels": labels}


def discs(count, seed):
    """Draw noisy 12 x 12 images of a bright disc, each with the disc's mask."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:12, :12]
    row, column, radius = rng.uniform([3, 3, 2], [9, 9, 4], (count, 3)).T[:, :, None, None]
    masks = np.hypot(rows - row, columns - column) < radius
    images = (0.25 + 0.5 * masks + rng.normal(0, 0.15, masks.shape)).clip(0, 1)
    return {"images": (255 * images).astype(np.uint8), "labels": masks.astype(np.uint8)}


DRAWS = {
    "classification": rare_outcomes,
    "regression": quantities,
    "multi-label": assays,
    "survival": lifetimes,
    "segmentation": discs,
}


def shuffled(data, seed=0):
    """Return the data with its targets dealt to the wrong examples."""
    return data | {"labels": np.random.default_rng(seed).permutation(data["labels"])}


def task_consortium(root, task, *init_words, given="--validation"):
    """Make a consortium of three sound members for a task. `init_words` are passed to `init`.

    `given` is the option by which `init` gets validation.npz.
    """
    draw = DRAWS[task]
    made = Consortium(root)
    made.sites.mkdir(parents=True)
    for seed, (name, size) in enumerate(SIZES.items(), start=3):
        made.add(name, **draw(size, seed))
    np.savez(root / "validation.npz", **draw(300, 1))
    np.savez(root / "test.npz", **draw(400, 2))
    words = [given, root / "validation.npz", "--test", root / "test.npz", "--task", task, NAMED]
    if task == "segmentation" and "--model" not in init_words:
        made.study.mkdir()
        made.write_task(_UNET)
        words += ["--model", "task:net"]
    result = fedtally("init", made.study, *words, *init_words)
    assert result.exit_code == 0, result.output
    return made
