"""Families of image federations, in each of which the members differ in one way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Final

import numpy as np

from fedtally.bench.case import Case, refuse_settings
from fedtally.bench.paper import Partitioner, Source
from fedtally.common.errors import InputError, suggest
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Floats, Integers

_FAULTY_MEMBERS: Final = 0.4
_RARE_CLASSES: Final = 3
_MIN_EXAMPLES: Final = 5


@dataclass(frozen=True)
class Holding:
    """What one member is dealt."""

    mix: Floats
    """How likely each class is, up to a factor."""
    size: float = 1
    """As a multiple of the scale's examples."""
    wrong: float = 0
    """The fraction of its labels that are changed to another at random."""
    swaps: bool = False
    """Whether it calls its first two classes by each other's names."""


Family = Callable[[Holding, int, np.random.Generator], list[Holding]]
"""From a sound member's holding and the number of members to each member's."""


def _alike(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    return [sound] * members


def _noniid(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    faulty = [_few_classes(sound, rng) for _ in range(round(_FAULTY_MEMBERS * members))]
    return faulty + [sound] * (members - len(faulty))


def _mislabel(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    faulty = [replace(sound, wrong=0.5)] * round(_FAULTY_MEMBERS * members)
    return faulty + [sound] * (members - len(faulty))


def _sizes(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    sizes = np.geomspace(1, 30, members)
    return [replace(sound, size=size) for size in (sizes / sizes.mean()).tolist()]


def _graded(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    return [replace(sound, wrong=wrong) for wrong in np.linspace(0, 0.8, members).tolist()]


def _dirichlet(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    return [Holding(rng.dirichlet(0.3 * sound.mix)) for _ in range(members)]


def _rare(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    is_rare = rng.permutation(len(sound.mix)) < _RARE_CLASSES
    holders = [sound, Holding(sound.mix * is_rare, size=0.6)]
    return holders + [Holding(sound.mix * ~is_rare)] * (members - len(holders))


def _mixed(sound: Holding, members: int, rng: np.random.Generator) -> list[Holding]:
    kinds = [
        replace(sound, size=2),
        replace(sound, wrong=0.4),
        _few_classes(sound, rng),
        replace(sound, size=0.25),
        replace(sound, swaps=True),
        sound,
    ]
    return list(islice(cycle(kinds), members))


def _few_classes(sound: Holding, rng: np.random.Generator) -> Holding:
    return Holding(sound.mix * (rng.permutation(len(sound.mix)) < rng.integers(2, 7)))


FAMILIES: Final[dict[str, Family]] = {
    "alike": _alike,
    "noniid": _noniid,
    "mislabel": _mislabel,
    "sizes": _sizes,
    "graded": _graded,
    "dirichlet": _dirichlet,
    "rare": _rare,
    "mixed": _mixed,
}


def family_cases(
    source: Source, dataset: str, names: Sequence[str], members: int, overrides: Mapping[str, Any]
) -> list[Case]:
    """Return a case for each named family, or for every family, and each seed."""
    refuse_settings(overrides, "seed")
    for name in names:
        if name not in FAMILIES:
            hint = suggest(name, FAMILIES) or f" Use {', '.join(FAMILIES)}."
            raise InputError(f"--family {name}: there is no such family.{hint}")
    partitioners = list(source.partitioners(dataset))
    return [
        partitioner.dealt_case(name, _deal(partitioner, name, members), overrides)
        for name in dict.fromkeys(names or FAMILIES)
        for partitioner in partitioners
    ]


def _deal(partitioner: Partitioner, family: str, members: int) -> list[tuple[Integers, Integers]]:
    """Return each member's rows of the training images, which no other has, and its labels."""
    rng = generator(partitioner.seed, family, members, partitioner.dataset)
    true_labels = partitioner.train.labels
    classes = int(true_labels.max()) + 1
    if classes <= _RARE_CLASSES:
        raise InputError(f"{partitioner.dataset}: it should have 10 classes, and has {classes}.")
    is_free = np.ones(len(true_labels), dtype=bool)
    dealt: list[tuple[Integers, Integers]] = []
    for holding in FAMILIES[family](Holding(np.ones(classes)), members, rng):
        size = max(_MIN_EXAMPLES, round(holding.size * partitioner.scale.examples))
        chances = holding.mix[true_labels] * is_free
        if np.count_nonzero(chances) < size:
            raise InputError(
                f"{partitioner.dataset}: there are too few training images for the family "
                f"{family}. Lower --examples or --members, or get the whole data set."
            )
        rows = rng.choice(len(chances), size, replace=False, p=chances / chances.sum())
        is_free[rows] = False
        labels = true_labels[rows]
        wrong = rng.permutation(size)[: round(holding.wrong * size)]
        labels[wrong] = (labels[wrong] + rng.integers(1, classes, len(wrong))) % classes
        dealt.append((rows, np.where(labels < 2, 1 - labels, labels) if holding.swaps else labels))
    return dealt
