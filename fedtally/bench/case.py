"""One federation under test, and the product's own FedAvg and round one on it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedtally.bench.cache import ResultCache, key_of
from fedtally.client import training
from fedtally.client.site import Site
from fedtally.common.data.examples import NO_LABEL, Examples
from fedtally.common.data.listing import list_sites
from fedtally.common.errors import InputError, RunError
from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.task import load_task
from fedtally.common.protocol.requests import Train
from fedtally.common.seeds import generator
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.common.tasks.metrics import score_of
from fedtally.common.util.arrays import Arrays, Integers
from fedtally.deploy.simulation.inline import inline_grid
from fedtally.server.app import collect_evidence, connect
from fedtally.server.context import Coordinator
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.federation.fedavg import average
from fedtally.server.federation.federation import Federation


@dataclass(frozen=True)
class Case:
    """Only paths and settings, so that a worker can open it for itself."""

    setting: str
    """Cases of one setting and seed are pooled into one figure."""
    seed: int
    label: str
    study: Path
    sites: tuple[tuple[str, Path], ...]
    overrides: Mapping[str, Any]
    is_stackable: bool = False
    """Its model is small and plain enough to train many copies as one."""

    def open(self) -> "Experiment":
        return Experiment(self)


def refuse_settings(overrides: Mapping[str, Any], *prefixes: str) -> None:
    if fixed := [key for key in overrides if key.startswith(prefixes)]:
        raise InputError(f"--set {fixed[0]}: this benchmark chooses that itself. Leave it out.")


def cases_of_study(
    study: Path, sites: Path, seeds: int, overrides: Mapping[str, Any]
) -> list[Case]:
    """At the study's own seed, and those after it."""
    first, members = Study.load(study, overrides).settings.seed, tuple(list_sites(sites).items())
    return [
        Case("your study", seed, "", study.resolve(), members, {**overrides, "seed": seed})
        for seed in range(first, first + seeds)
    ]


@dataclass(frozen=True)
class Round:
    before: Arrays
    trained: dict[str, Arrays]
    after: Arrays


@dataclass(frozen=True)
class ValidationLimits:
    """How round one's validation set is made poorer."""

    examples: int | None = None
    labelled: bool = True


class Experiment:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.study = self.study_with({})
        self.settings, self.task = self.study.settings, load_task(self.study)
        self.validation = self.study.validation_set()
        self.eval_set = self.study.test_set() or self.validation
        if not self.validation.labelled:
            raise InputError(
                f"{self.validation.source}: a benchmark needs its labels. --no-labels hides them."
            )
        sites = [Site(name, self.study, "", path, threads=1).checked() for name, path in case.sites]
        data_checks = [site.data_check for site in sites if site.data_check]
        if faults := [fault for data_check in data_checks for fault in data_check.faults]:
            raise InputError(*faults)
        self.sites, self.names = sites, tuple(site.name for site in sites)
        self.digests = [data_check.digest for data_check in data_checks]
        self.examples: Integers = np.array([len(site.examples) for site in sites])

    def study_with(self, overrides: Mapping[str, Any]) -> Study:
        return Study.load(self.case.study, {**self.case.overrides, **overrides})

    @cached_property
    def recipe_key(self) -> str:
        """Of all that a training's accuracy depends on, but its members."""
        settings = self.settings
        return key_of(
            Train.in_round(1, settings).model_dump(),
            [settings.training.rounds, settings.valuation.metric],
            [settings.model.name, self.study.task_digest],
            [self.validation.digest(), self.eval_set.digest()],
        )

    def key(self, *parts: object) -> str:
        """Of the whole federation, and these."""
        return key_of(self.recipe_key, self.names, self.digests, *parts)

    def fedavg(self, sites: Sequence[Site], seed: int) -> Iterator[Round]:
        settings = self.settings.model_copy(update={"seed": seed})
        model = self.task.initial_weights(seed, self.validation)
        sizes = {site.name: len(site.examples) for site in sites}
        for number in range(1, settings.training.rounds + 1):
            recipe = Train.in_round(number, settings)
            trained = {site.name: training.train(site, model, recipe) for site in sites}
            yield (played := Round(model, trained, average(trained, sizes)))
            model = played.after

    def scorer(self, examples: Examples) -> Callable[[Arrays], float]:
        """The metric of any weights. For thousands of them, so the model and the data stay put."""
        task, metric = self.task, self.settings.valuation.metric
        model = task.model({})
        batches = [to_device(examples.inputs(rows), task.device) for rows in examples.chunks()]

        def score(weights: Arrays) -> float:
            model.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
            with torch.no_grad(), seeded(0):
                guesses = torch.cat([task.layers.logits(model, x).argmax(1) for x in batches])
            return score_of(guesses.cpu().numpy() == examples.labels, examples.labels, metric)

        return score

    def round_one(
        self, out: Path, overrides: Mapping[str, Any], validation_limits: ValidationLimits
    ) -> tuple[Coordinator, float]:
        """A coordinator whose folder has the evidence, and the CPU seconds that it took."""
        study, cache = self.study_with(overrides), ResultCache(out)
        is_averaged = study.settings.valuation.method == "space-avg"
        sections = ("training", "amalgamation", "model", "privacy")
        rules = {key: rule for key, rule in study.rules.items() if key.startswith(sections)}
        key = self.key("round one", rules, is_averaged, vars(validation_limits))
        job = Job(
            study=study,
            members=self.names,
            out=out / "evidence" / key,
            report_only=True,
            sites=dict(self.case.sites),
            turns=len(self.names),
        )
        started = time.process_time()
        coordinator = connect(Federation(inline_grid(job), job), job)
        if (seconds := cache.get(key)[0]) is None or not EvidenceStore(coordinator.out).exists():
            EvidenceStore(coordinator.out).discard_teachers()  # or their time would not be counted
            collect_evidence(
                replace(coordinator, validation=self.validation_under(validation_limits))
            )
            cache.put({key: (seconds := time.process_time() - started)})
        if failures := EvidenceStore(coordinator.out).load().metadata.failures:
            reasons = " ".join(f"{name} {failure.reason}." for name, failure in failures.items())
            raise RunError(f"Every member must be scored for a comparison. {reasons}")
        return coordinator, seconds

    def validation_under(self, validation_limits: ValidationLimits) -> Examples:
        whole = self.validation
        rows = np.arange(len(whole))
        if validation_limits.examples is not None:
            if not len(whole.spec.classes) <= validation_limits.examples <= len(whole):
                raise InputError(
                    f"--validation-size: give {len(whole.spec.classes)} to {len(whole):,}, which "
                    "are the study's classes and its validation examples."
                )
            # Each class keeps its part of the set, and at least one example.
            turns = np.empty(len(whole))
            for label, count in enumerate(whole.class_counts()):
                rng = generator(self.settings.seed, "validation size", label)
                turns[whole.labels == label] = rng.permutation(count) / count
            rows = np.sort(np.argsort(turns, kind="stable")[: validation_limits.examples])
        labels = whole.labels[rows] if validation_limits.labelled else np.full(len(rows), NO_LABEL)
        return replace(whole, labels=labels, inputs=lambda some: whole.inputs(rows[some]))
