"""Federations of any size for timing, made from scikit-learn's 1,797 handwritten digits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

from fedtally.bench.case import Case
from fedtally.common.seeds import generator
from fedtally.common.study.drafting import IMAGE_SETTINGS, new_study_settings
from fedtally.common.study.file import render_settings
from fedtally.common.study.settings import Settings, with_dotted_keys
from fedtally.common.study.study import SETTINGS_FILE
from fedtally.common.util.arrays import Integers
from fedtally.common.util.files import write_atomically

_SIDE: Final = 32
_CLASSES: Final = 10
_WRONG_LABELS: Final = (0, 0, 0, 0.2, 0.5)


def digits_case(
    folder: Path, members: int, examples: int, validation: int, overrides: Mapping[str, Any]
) -> Case:
    """Write a study and its sites to `folder`, and return them as a case."""
    sites = write_digits(folder, members, examples, validation)
    data = {"classes": list(range(_CLASSES)), "input": "images", "shape": (3, _SIDE, _SIDE)}
    table = {"data": data | {"validation": "../validation.npz"}}
    as_in_the_paper = {"valuation.baseline": "chance", "valuation.retrain": 0}
    chosen = new_study_settings() | IMAGE_SETTINGS | as_in_the_paper
    settings = Settings.model_validate(with_dotted_keys(table, chosen))
    write_atomically(folder / "study" / SETTINGS_FILE, render_settings(settings))
    return Case("digits", 0, "", folder / "study", tuple(sites), overrides)


def write_digits(
    folder: Path, members: int, examples: int, validation: int
) -> list[tuple[str, Path]]:
    """Write `sites/` and `validation.npz` to `folder`, and return each member's name and file.

    Members are of one size. They differ in their mix of classes and their wrong labels.
    """
    digits = load_digits()
    enlarged = zoom(digits.images / 16, (1, 3, 3), order=1)
    is_held_out = np.arange(len(enlarged)) % 3 == 0

    def write(path: Path, rows: Integers, labels: Integers, rng: np.random.Generator) -> Path:
        """Save each digit at a random position, in a random colour, over noise."""
        images = rng.uniform(0, 0.5, (len(rows), 3, _SIDE, _SIDE))
        side = enlarged.shape[1]
        for image, row in zip(images, rows, strict=True):
            top, left = rng.integers(0, _SIDE - side + 1, 2)
            ink = rng.uniform(0.2, 0.5, (3, 1, 1))
            image[:, top : top + side, left : left + side] += ink * enlarged[row]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, images=(255 * images).astype(np.uint8), labels=labels)
        return path

    sites = []
    for member in range(members):
        rng = generator(0, "digits", member)
        name = f"member {member + 1:03}"
        odds = rng.dirichlet(np.ones(_CLASSES))[digits.target] * ~is_held_out
        rows = rng.choice(len(odds), examples, p=odds / odds.sum())
        is_wrong = rng.random(examples) < _WRONG_LABELS[member % len(_WRONG_LABELS)]
        labels = (digits.target[rows] + is_wrong * rng.integers(1, _CLASSES, examples)) % _CLASSES
        sites.append((name, write(folder / "sites" / f"{name}.npz", rows, labels, rng)))

    rows = np.resize(np.flatnonzero(is_held_out), validation)
    write(folder / "validation.npz", rows, digits.target[rows], generator(0, "held out"))
    return sites
