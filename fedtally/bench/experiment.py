"""A case with its data loaded, and the product's own FedAvg and round one on it."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np

from fedtally.bench.cache import ResultCache, key_of
from fedtally.bench.case import Case
from fedtally.bench.local_trainer import LocalTrainer
from fedtally.bench.validation_limits import ValidationLimits
from fedtally.client.site import Site
from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError, RunError
from fedtally.common.model.inference import Evaluator
from fedtally.common.model.task import load_task
from fedtally.common.protocol.requests import Train
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Integers
from fedtally.deploy.simulation.inline import inline_grid
from fedtally.server.app import connect
from fedtally.server.context import Coordinator
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.evidence.strategy import collect_evidence
from fedtally.server.federation.fedavg import Coalition, CoalitionRound, train_coalition
from fedtally.server.federation.federation import Federation
from fedtally.server.valuation.registry import method_of

_RULES_BEHIND_EVIDENCE: Final = (
    "training",
    "amalgamation",
    "model",
    "privacy",
    "valuation.baseline",
    "versions",
)


class Experiment:
    """One case's study, model and sites, read and checked."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.study = self.study_with({})
        self.settings = self.study.settings
        if self.settings.privacy.epsilon is not None:
            raise InputError(
                f"{self.study.folder}: this benchmark trains without noise, and privacy.epsilon is "
                "set. `fedtally bench privacy` shows what a budget costs. Or remove that setting."
            )
        if not self.study.has_validation:
            raise InputError(
                f"{self.study.folder}: a benchmark scores every method on a validation set, and "
                "this study has none. Start one with --validation."
            )
        self.task = load_task(self.study)
        self.validation = self.study.validation_set()
        self.eval_set = self.study.test_set() or self.validation
        if not self.validation.labelled:
            raise InputError(
                f"{self.validation.source}: a benchmark needs its labels. --no-labels hides them."
            )
        sites = [Site(name, self.study, "", path, threads=1).checked() for name, path in case.sites]
        data_checks = [site.data_check for site in sites]
        if faults := [fault for data_check in data_checks for fault in data_check.faults]:
            raise InputError(*faults)
        self.sites = sites
        self.names = tuple(site.name for site in sites)
        self.digests = [data_check.digest for data_check in data_checks]
        self.examples: Integers = np.array([len(site.examples) for site in sites])
        self.sizes = {site.name: len(site.examples) for site in sites}

    def study_with(self, overrides: Mapping[str, Any]) -> Study:
        """Load the case's study with these further settings.

        It never retrains coalitions by itself, since each benchmark chooses what trains. It has
        no owners, since the truth is the members' Shapley value. It always has a student, since
        SPACE is among the methods that are compared on one round's evidence.
        """
        fixed = {"valuation.retrain": 0, "owners": {}, "valuation.space": True}
        return Study.load(self.case.study, {**self.case.overrides, **overrides, **fixed})

    @cached_property
    def recipe_key(self) -> str:
        """A hash of everything that a training's score depends on, except its members."""
        settings = self.settings
        model: list[object] = [settings.model.name, self.study.task_digest]
        if (presets := settings.versions.of("presets")) > 1:  # earlier keys had no version
            model.append(presets)
        for section in (settings.data, settings.model, settings.training):
            # Settings that came after the first release, and are not at their defaults.
            if later := section.model_dump(mode="json", exclude=set(section.first_fields.split())):
                model.append(later)
        return key_of(
            Train.in_round(1, settings).model_dump(),
            [settings.training.rounds, settings.valuation.metric],
            model,
            [self.validation.digest(), self.eval_set.digest()],
        )

    def key(self, *details: object) -> str:
        """Return the cache key of a result that depends on the whole federation and `details`."""
        return key_of(self.recipe_key, self.names, self.digests, *details)

    def fedavg(self, names: Iterable[str], seed: int) -> Iterator[CoalitionRound]:
        """Train these members for the study's rounds, weighted by size, and yield each round."""
        settings = self.settings.model_copy(update={"seed": seed})
        trainer = LocalTrainer({site.name: site for site in self.sites}, settings)
        initial = self.task.initial_weights(seed, self.validation)
        coalition = Coalition(initial, {name: self.sizes[name] for name in names})
        return train_coalition(trainer, coalition, settings.training.rounds)

    def evaluator(self, examples: Examples) -> Evaluator:
        """Return an evaluator by the study's metric that is fast enough for thousands of models."""
        return Evaluator(self.task, examples, self.study.metric, keep_batches=True)

    def round_one(
        self, out: Path, overrides: Mapping[str, Any], validation_limits: ValidationLimits
    ) -> tuple[Coordinator, float]:
        """Collect round one's evidence, unless `out` has it already.

        Returns a coordinator whose folder holds the evidence, and the CPU seconds that it took.
        """
        study = self.study_with(overrides)
        method = method_of(study.settings)
        rules = {
            key: rule for key, rule in study.rules.items() if key.startswith(_RULES_BEHIND_EVIDENCE)
        }
        key = self.key("round one", rules, not method.has_teachers, vars(validation_limits))
        job = Job(
            study=study,
            members=self.names,
            out=out / "evidence" / key,
            report_only=True,
            sites=dict(self.case.sites),
            turns=len(self.names),
        )
        cache = ResultCache(out)
        store = EvidenceStore(job.out)
        started = time.process_time()
        coordinator = connect(Federation(inline_grid(job), job), job)
        [seconds] = cache.get(key)
        if seconds is None or not store.exists():
            store.discard_teachers()  # or their time would not be counted
            collect_evidence(_within(validation_limits, coordinator), method.evidence)
            seconds = time.process_time() - started
            cache.put({key: seconds})
        if failures := store.load().metadata.failures:
            reasons = " ".join(f"{name} {failure.reason}." for name, failure in failures.items())
            raise RunError(f"Every member must be scored for a comparison. {reasons}")
        return coordinator, seconds


def _within(limits: ValidationLimits, coordinator: Coordinator) -> Coordinator:
    """Return the coordinator with only as much of its validation set as the limits allow."""
    settings = coordinator.settings
    validation = limits.apply(coordinator.validation_set, settings.seed)
    initial = coordinator.initial
    if limits.examples and settings.valuation.baseline == "no-data":
        # Round one draws other starts only if its own follows from its validation set.
        initial = coordinator.task.initial_weights(settings.seed, validation)
    return replace(coordinator, validation=validation, initial=initial)


def load_evidence(coordinator: Coordinator) -> Evidence:
    """Load the coordinator's evidence, to be valued under the rules of its present study.

    Methods and variants share one round one, which may have been collected under another's rules.
    """
    evidence = EvidenceStore(coordinator.out).load()
    metadata = evidence.metadata.model_copy(update={"rules": coordinator.study.rules})
    return replace(evidence, metadata=metadata, own_metric=coordinator.study.metric)
