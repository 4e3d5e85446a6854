"""Federations of any size for timing, whose members hold generated tables."""

from pathlib import Path
from typing import Final, Literal, TypeAlias

import numpy as np
from scipy.special import expit

from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Floats
from fedtally.common.util.files import write_atomically
from fedtally.server.report.tables import as_csv

Outcome: TypeAlias = Literal["classes", "rare", "number"]
"""Three classes, two of which one is rare, or a number to regress on."""

LABEL_COLUMN: Final = "label"

_NUMBERS: Final = 10
_CATEGORIES: Final = {
    "region": ("north", "south", "east", "west"),
    "referral": ("self", "doctor", "emergency"),
    "smoker": ("no", "yes"),
}
_CLASSES: Final = ("low", "middle", "high")
_WRONG_LABELS: Final = (0, 0, 0, 0.2, 0.5)
_MISSING_CELLS: Final = 0.05
_SITE_SHIFT: Final = 0.2


def write_tables(
    folder: Path, members: int, examples: int, validation: int, outcome: Outcome = "classes"
) -> list[tuple[str, Path]]:
    """Write `sites/` and `validation.csv` to `folder`, and return each member's name and file.

    Members have `examples` rows on average, from half as many to half as many again. They also
    differ in their columns' means and their wrong labels. A member's file is the same among
    any number of members.
    """
    sites = []
    for member in range(members):
        rng = generator(0, "tables", member)
        name = f"member {member + 1:03}"
        rows = round(examples * rng.uniform(0.5, 1.5))
        means = rng.normal(0, _SITE_SHIFT, _NUMBERS)
        wrong = _WRONG_LABELS[member % len(_WRONG_LABELS)]
        path = folder / "sites" / f"{name}.csv"
        write_atomically(path, _table(rows, means, wrong, outcome, rng))
        sites.append((name, path))
    held_out = _table(validation, np.zeros(_NUMBERS), 0, outcome, generator(0, "held out"))
    write_atomically(folder / "validation.csv", held_out)
    return sites


def _table(
    rows: int, means: Floats, wrong: float, outcome: Outcome, rng: np.random.Generator
) -> bytes:
    """Return a CSV table, in which the fraction `wrong` of the rows have another row's label."""
    numbers = rng.normal(means, 1, (rows, _NUMBERS))
    codes = [rng.integers(len(levels), size=rows) for levels in _CATEGORIES.values()]
    # One rule holds at every site. Its product term is beyond a linear model.
    rule = generator(0, "rule")
    risk = numbers @ rule.normal(0, 0.6, _NUMBERS) + 0.5 * numbers[:, 0] * numbers[:, 1]
    for levels, code in zip(_CATEGORIES.values(), codes, strict=True):
        effects = rule.normal(0, 0.6, len(levels))
        risk += (effects - effects.mean())[code]
    labels = _labels(risk, outcome, rng)
    sources = np.where(rng.random(rows) < wrong, rng.permutation(rows), np.arange(rows))

    columns = {
        f"measure {index + 1}": [f"{20 * (index + 1) + (index + 2) * x:.2f}" for x in column]
        for index, column in enumerate(numbers.T)
    }
    for row in np.flatnonzero(rng.random(rows) < _MISSING_CELLS):
        columns[f"measure {_NUMBERS}"][row] = ""
    for (name, levels), code in zip(_CATEGORIES.items(), codes, strict=True):
        columns[name] = [levels[index] for index in code]
    columns[LABEL_COLUMN] = [labels[row] for row in sources]
    return as_csv(list(columns), zip(*columns.values(), strict=True))


def _labels(risk: Floats, outcome: Outcome, rng: np.random.Generator) -> list[str]:
    """Return each row's label, which follows its risk with some noise."""
    if outcome == "rare":
        return ["yes" if draw else "no" for draw in rng.random(len(risk)) < expit(risk - 3.5)]
    noisy = risk + rng.normal(0, 0.7, len(risk))
    if outcome == "number":
        return [f"{200 + 5 * value:.2f}" for value in noisy]  # `as_csv` would escape a minus sign
    return [_CLASSES[index] for index in np.digitize(noisy, (-1, 1))]
