"""The truth that every method estimates: each coalition's accuracy after really training it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from fedtally.client import participant
from fedtally.client.site import Site
from fedtally.common.arrays import Booleans, Floats
from fedtally.common.datasets.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.features import evaluate
from fedtally.common.files import write_atomically
from fedtally.common.progress import track
from fedtally.common.requests import Train
from fedtally.common.seeds import derive_seed
from fedtally.common.study import Study
from fedtally.common.task import load_task
from fedtally.server.aggregate import average


class _Saved(BaseModel):
    format: Literal[1] = 1
    inputs: str
    """A hash of everything that the accuracies depend on."""
    accuracies: dict[str, float] = {}
    """By a 0 or 1 for each member, in the order of their names."""


@dataclass(frozen=True)
class Retraining:
    """A game. It keeps its results on disk, so an interrupted benchmark loses one training."""

    study: Study
    sites: Sequence[Site]
    validation: Examples
    yardstick: Examples
    """The test set, or else the validation set."""
    repeat: int
    path: Path

    @classmethod
    def of(cls, study: Study, sites: Mapping[str, Path], repeat: int, out: Path) -> "Retraining":
        validation, threads = study.validation_set(), study.settings.simulation.threads
        yardstick = study.test_set() or validation
        if not yardstick.labelled:
            raise InputError(
                f"{validation.source}: it has no labels to measure accuracy by. Set data.test."
            )
        members = [Site(name, study, study.digest, path, threads) for name, path in sites.items()]
        path = out / f"retrained-{repeat}.json"
        return cls(study, members, validation, yardstick, repeat, path)

    def __call__(self, coalitions: Booleans) -> Floats:
        saved = self.saved()
        keys = ["".join(map(str, row.astype(int))) for row in coalitions]
        for key, inside in track(list(zip(keys, coalitions, strict=True)), self._step):
            if key not in saved.accuracies:
                sites = [site for site, is_in in zip(self.sites, inside, strict=True) if is_in]
                saved.accuracies[key] = self._train(sites)
                write_atomically(self.path, saved.model_dump_json(indent=2))
        return np.array([saved.accuracies[key] for key in keys])

    @property
    def _step(self) -> str:
        return f"Retraining the coalitions with seed {self.repeat}"

    def _train(self, sites: Sequence[Site]) -> float:
        """FedAvg by size. Its seed is not the teachers', so they share no luck with the truth."""
        if not sites:
            return 1 / len(self.study.settings.data.classes)
        seed = derive_seed(self.study.settings.seed, "retraining", self.repeat)
        settings, task = (
            self.study.settings.model_copy(update={"seed": seed}),
            load_task(self.study),
        )
        model = task.initial_weights(seed, self.validation)
        sizes = {site.name: len(site.examples) for site in sites}
        for number in range(1, settings.training.rounds + 1):
            recipe = Train.in_round(number, settings)
            model = average({s.name: participant.train(s, model, recipe) for s in sites}, sizes)
        return evaluate(task, model, self.yardstick, settings.valuation.metric)[0]

    def saved(self) -> _Saved:
        settings = self.study.settings
        inputs = [
            Train.in_round(1, settings).model_dump(),
            [settings.training.rounds, settings.valuation.metric],
            [settings.model.name, self.study.task_digest],
            [self.validation.digest(), self.yardstick.digest()],
            [[site.name, site.examples.digest()] for site in self.sites],
        ]
        fresh = _Saved(inputs=hashlib.sha256(json.dumps(inputs).encode()).hexdigest())
        if not self.path.exists():
            return fresh
        try:
            saved = _Saved.model_validate_json(self.path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{self.path}: it is damaged, or too new. Move it away.") from error
        if saved.inputs != fresh.inputs:
            raise InputError(
                f"{self.path}: these coalitions were trained with other data or another recipe. "
                "Choose another --out."
            )
        return saved
