"""The federations of SPACE's paper, written out as a user would hold them."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np

from fedtally.bench.cache import key_of
from fedtally.bench.case import Case, refuse_settings
from fedtally.bench.public_data import Pool, load_pools
from fedtally.common.errors import InputError, suggest
from fedtally.common.seeds import generator
from fedtally.common.study.drafting import SHORT_AMALGAMATION, new_study_settings
from fedtally.common.study.file import render_settings
from fedtally.common.study.settings import Settings, with_dotted_keys
from fedtally.common.study.study import SETTINGS_FILE
from fedtally.common.study.task_file import TASK_FILE
from fedtally.common.util.arrays import Integers
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import track

FRACTIONS: Final = (0.0, 0.2, 0.4, 0.6, 0.8)
SCENARIOS: Final = ("noniid", "mislabel")
# The sizes of Fraboni et al.'s hundred members, as multiples of the median.
_UNEVEN_SIZES: Final = np.repeat([0.2, 0.5, 1, 1.5, 2], [10, 30, 30, 20, 10])
_WRONG_LABELS: Final = 0.5
# Of the classes, at a non-IID member.
_MIN_CLASS_FRACTION: Final = 0.2
_MAX_CLASS_FRACTION: Final = 0.6

_SMALL_MODEL: Final = """\
from torch import nn


class Centre(nn.Module):
    def forward(self, images):
        return 4 * images - 2


def model():
    return nn.Sequential(
        Centre(), nn.Flatten(), nn.Linear({inputs}, 64), nn.ReLU(), nn.Linear(64, {classes})
    )
"""


@dataclass(frozen=True)
class Scale:
    """The size and the recipe of one data set's federations. Its values name their folder."""

    members: int
    examples: int
    """At each member."""
    shape: tuple[int, int, int]
    model: str
    rounds: int
    learning_rate: float
    validation: int
    """Taken from the test images. The rest of them, up to `test`, measure the truth."""
    test: int
    threshold: float
    """The logistic's midpoint: a little under what sound members reach together."""


SCALES: Final = {
    "small": {
        "mnist": Scale(10, 500, (1, 10, 10), "task:model", 20, 0.1, 2000, 5000, 0.87),
        "cifar10": Scale(5, 5000, (3, 8, 8), "task:model", 20, 0.1, 2000, 5000, 0.43),
        "tiny-imagenet": Scale(10, 500, (3, 8, 8), "task:model", 10, 0.2, 1000, 1500, 0.1),
    },
    "full": {
        "mnist": Scale(10, 6000, (1, 28, 28), "cnn", 20, 0.05, 2000, 8000, 0.95),
        "cifar10": Scale(5, 10_000, (3, 32, 32), "resnet18", 20, 0.05, 2000, 8000, 0.5),
        "tiny-imagenet": Scale(10, 2500, (3, 64, 64), "resnet18", 20, 0.05, 1000, 1500, 0.3),
    },
}
SETTINGS: Final = tuple(f"{data}-{scenario}" for data in SCALES["full"] for scenario in SCENARIOS)


def _settings_named(written: Sequence[str]) -> list[tuple[str, str]]:
    """Return each data set and scenario, from names such as mnist-noniid, mnist or all."""
    known = ("all", *SCALES["full"], *SETTINGS)
    for name in written:
        if name not in known:
            hint = suggest(name, known) or f" Use {', '.join(known)}."
            raise InputError(f"--paper {name}: there is no such setting.{hint}")
    return [
        (dataset, scenario)
        for dataset in SCALES["full"]
        for scenario in SCENARIOS
        if {"all", dataset, f"{dataset}-{scenario}"}.intersection(written)
    ]


@dataclass(frozen=True)
class Source:
    """Where the images come from, and how many of them are used."""

    folder: Path
    download: bool
    scale: str
    examples: int | None
    seeds: int
    out: Path

    def partitioners(self, dataset: str) -> Iterator["Partitioner"]:
        """Load a data set, and yield its partition for each seed."""
        scale = SCALES[self.scale][dataset]
        scale = replace(scale, examples=self.examples or scale.examples)
        train, test = load_pools(dataset, self.folder, self.download)
        for seed in range(self.seeds):
            yield Partitioner(dataset, scale, seed, train, test, self.out)


def paper_cases(
    source: Source, names: Sequence[str], fractions: Sequence[float], overrides: Mapping[str, Any]
) -> list[Case]:
    """Return a case for each named setting, seed and fraction of faulty members."""
    refuse_settings(overrides, "seed")
    cases = []
    for dataset, scenario in track(_settings_named(names), "Dealing the data out"):
        for partitioner in source.partitioners(dataset):
            # Fractions that round to the same number of members give the same federation.
            distinct = {partitioner.faulty_members(fraction): fraction for fraction in fractions}
            cases += [partitioner.case(scenario, each, overrides) for each in distinct.values()]
    return cases


@dataclass(frozen=True)
class Partitioner:
    """Splits a data set among members, for one seed, and writes the study and the sites.

    A member's data is the same in every federation in which it is sound.
    """

    dataset: str
    scale: Scale
    seed: int
    train: Pool
    test: Pool
    out: Path

    def faulty_members(self, fraction: float) -> int:
        """Return how many members this fraction of them is."""
        return round(fraction * self.scale.members)

    def case(self, scenario: str, fraction: float, overrides: Mapping[str, Any]) -> Case:
        """Return the federation in which this fraction of the members has the scenario's fault."""
        faulty = self.faulty_members(fraction)
        sites = []
        for member in range(self.scale.members):
            kind = scenario if member < faulty else "sound"
            path = self._folder / kind / f"member {member + 1:02}.npz"
            if not path.exists():
                rows, labels = self._member_data(member, kind)
                self._write(path, self.train, rows, labels)
            sites.append(path)
        return self._case(f"{self.dataset}-{scenario}", f"{faulty} faulty", sites, overrides)

    def dirichlet_case(self, alpha: float, overrides: Mapping[str, Any]) -> Case:
        """Return a federation of 100 members, whose classes are more uneven for a lower `alpha`."""
        rng = self._rng(f"dirichlet {alpha:g}")
        median_size = self.scale.members * self.scale.examples / len(_UNEVEN_SIZES)
        sizes = np.ceil(median_size * _UNEVEN_SIZES).astype(int)
        by_class = [rng.permutation(np.flatnonzero(self.train.labels == k)) for k in self._classes]
        used = np.zeros(len(by_class), int)
        sites = []
        for member, size in enumerate(sizes, start=1):
            counts = rng.multinomial(size, rng.dirichlet(np.full(len(by_class), alpha)))
            taken = [  # a class that runs out starts again
                class_rows.take(np.arange(start, start + count), mode="wrap")
                for class_rows, start, count in zip(by_class, used, counts, strict=True)
            ]
            rows = np.concatenate(taken)
            used += counts
            path = self._folder / f"dirichlet-{alpha:g}" / f"member {member:03}.npz"
            if not path.exists():
                self._write(path, self.train, rows, self.train.labels[rows])
            sites.append(path)
        return self._case(f"{self.dataset}, Dirichlet {alpha:g}", "", sites, overrides)

    def dealt_case(
        self, name: str, dealt: Sequence[tuple[Integers, Integers]], overrides: Mapping[str, Any]
    ) -> Case:
        """Return the federation whose members have these training images' rows, and labels."""
        folder = self._folder / f"{name}-of-{len(dealt)}"
        sites = [folder / f"member {member + 1:02}.npz" for member in range(len(dealt))]
        for path, (rows, labels) in zip(sites, dealt, strict=True):
            if not path.exists():
                self._write(path, self.train, rows, labels)
        return self._case(f"{self.dataset}-{name}", "", sites, overrides)

    def _case(
        self, setting: str, label: str, sites: Sequence[Path], overrides: Mapping[str, Any]
    ) -> Case:
        named = tuple((path.stem, path) for path in sites)
        is_stackable = self.scale.model == "task:model" and "model.name" not in overrides
        overrides = {**overrides, "seed": self.seed}
        return Case(setting, self.seed, label, self._study, named, overrides, is_stackable)

    def _member_data(self, member: int, kind: str) -> tuple[Integers, Integers]:
        """Return a member's rows of the training images, and the labels that it has for them."""
        size = self.scale.examples
        classes = len(self._classes)
        rows = self._shuffled_rows[member * size : (member + 1) * size]
        rng = self._rng(kind, member)
        if kind == "noniid":
            least = max(1, round(_MIN_CLASS_FRACTION * classes))
            most = max(1, round(_MAX_CLASS_FRACTION * classes))
            kept = rng.choice(classes, rng.integers(least, most + 1), replace=False)
            # It stays as large: first from images that nobody holds, and only then from others'.
            assigned, spare = np.split(self._shuffled_rows, [self.scale.members * size])
            others = np.setdiff1d(assigned, rows)
            candidates = np.r_[rows, rng.permutation(spare), rng.permutation(others)]
            rows = candidates[np.isin(self.train.labels[candidates], kept)][:size]
        labels = self.train.labels[rows]
        if kind == "mislabel":
            wrong = rng.permutation(size)[: round(_WRONG_LABELS * size)]
            labels[wrong] = (labels[wrong] + rng.integers(1, classes, len(wrong))) % classes
        return rows, labels

    @cached_property
    def _shuffled_rows(self) -> Integers:
        needed = self.scale.members * self.scale.examples
        if needed > len(self.train.labels):
            raise InputError(
                f"{self.dataset}: this scale takes {needed:,} training images, and there are "
                f"{len(self.train.labels):,}. Lower --examples, or get the whole data set."
            )
        return self._rng("deal").permutation(len(self.train.labels))

    @cached_property
    def _study(self) -> Path:
        """The study's folder, which is written on first use."""
        scale = self.scale
        folder = self._folder / "study"
        if (folder / SETTINGS_FILE).exists():
            return folder
        rows = self._rng("hold out").permutation(len(self.test.labels))
        validation_size = min(scale.validation, len(rows) // 2)
        held_out = {
            "validation": rows[:validation_size],
            "test": rows[validation_size:][: scale.test],
        }
        for role, role_rows in held_out.items():
            self._write(
                self._folder / f"{role}.npz", self.test, role_rows, self.test.labels[role_rows]
            )
        if scale.model == "task:model":
            source = _SMALL_MODEL.format(inputs=np.prod(scale.shape), classes=len(self._classes))
            write_atomically(folder / TASK_FILE, source)
        data = {"classes": list(self._classes), "input": "images", "shape": scale.shape}
        table = {"seed": self.seed, "data": data | {role: f"../{role}.npz" for role in held_out}}
        chosen = {
            "model.name": scale.model,
            "training.rounds": scale.rounds,
            "training.learning-rate": scale.learning_rate,
            "training.momentum": 0,
            "valuation.baseline": "chance",  # as in the paper
            "valuation.retrain": 0,
            "valuation.threshold": scale.threshold,
        }
        # As in the paper, the student starts from the initial model and is trained in full.
        new = {k: v for k, v in new_study_settings().items() if k not in SHORT_AMALGAMATION}
        settings = Settings.model_validate(with_dotted_keys(table, new | chosen))
        write_atomically(folder / SETTINGS_FILE, render_settings(settings))
        return folder

    @cached_property
    def _folder(self) -> Path:
        """The folder for this data, scale and seed."""
        pools = (self.train, self.test)
        samples = [pool.images(np.arange(1), self.scale.shape).tolist() for pool in pools]
        key = key_of(astuple(self.scale), [pool.labels.tolist() for pool in pools], samples)
        return self.out.resolve() / "federations" / f"{self.dataset}-{key[:8]}-seed-{self.seed}"

    @property
    def _classes(self) -> range:
        return range(int(self.train.labels.max()) + 1)

    def _rng(self, purpose: str, member: int = 0) -> np.random.Generator:
        return generator(self.seed, purpose, member, self.dataset)

    def _write(self, path: Path, pool: Pool, rows: Integers, labels: Integers) -> None:
        archive = io.BytesIO()
        np.savez(archive, images=pool.images(rows, self.scale.shape), labels=labels)
        write_atomically(path, archive.getvalue())
