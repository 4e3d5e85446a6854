"""Each way of valuing members, run on one federation with its cost counted."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from pydantic import BaseModel
from scipy.special import expit
from torch.nn import functional

from fedtally.bench import baselines
from fedtally.bench.cache import ResultCache
from fedtally.bench.case import Case, Experiment, Round, ValidationLimits
from fedtally.bench.retraining import retrained
from fedtally.common.model.compute import to_device
from fedtally.common.protocol.requests import Train
from fedtally.common.seeds import generator
from fedtally.common.tasks.metrics import example_weights
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.federation.fedavg import average
from fedtally.server.valuation.game import Game, all_coalitions
from fedtally.server.valuation.shapley.exact import shapley_from_table
from fedtally.server.valuation.shapley.values import value_members
from fedtally.server.valuation.space import PrototypeGame, SpaceMethod
from fedtally.server.valuation.valuations import Valuations

_ROUNDS_TIMED: Final = 3
# These would refuse space-avg, and round one's evidence doesn't depend on them.
_NEUTRAL: Final = {"training.weights": "size", "groups.benefit": "size"}


@dataclass(frozen=True)
class MethodVariant:
    method: str
    variation: str = ""
    """Words for how the next two depart from the study."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    validation_limits: ValidationLimits = field(default_factory=ValidationLimits)

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.method, self.variation]))


class Outcome(BaseModel, frozen=True):
    values: list[float]
    seconds: float
    """Of CPU time, with the members taking turns."""
    rounds: float
    bytes_sent: float
    """The arrays that go to and from all members."""
    accuracies: list[float] | None = None
    """For every coalition, if the method foresees them."""
    intervals: list[tuple[float, float]] | None = None


class MethodRunner:
    def __init__(self, case: Case, repeats: int, is_logistic: bool, out: Path) -> None:
        self._experiment, self._out, self._is_logistic = case.open(), out, is_logistic
        self._members, self._repeats = len(case.sites), repeats
        self.tables = retrained(self._experiment, repeats, out)

    def utility(self, accuracies: Floats) -> Floats:
        rules = self._experiment.settings.valuation
        logistic: Floats = expit(rules.steepness * (accuracies - rules.threshold))
        return logistic if self._is_logistic else accuracies

    def outcome(self, variant: MethodVariant) -> Outcome:
        rules = self._experiment.study_with(variant.overrides).rules
        # The rules alone won't do: a plain entrant sets the study's own utility aside.
        departures = [dict(variant.overrides), vars(variant.validation_limits)]
        circumstances = [rules, *departures, self._repeats, self._is_logistic]
        key, cache = self._experiment.key(variant.method, circumstances), ResultCache(self._out)
        if (known := cache.get(key)[0]) is None:
            known = METHODS[variant.method](self, variant).model_dump()
            cache.put({key: known})
        return Outcome.model_validate(known)

    def _exact(self, _: MethodVariant) -> Outcome:
        return self._by_retraining(
            lambda game: shapley_from_table(game(all_coalitions(self._members)))
        )

    def _tmc(self, _: MethodVariant) -> Outcome:
        budget, tolerance = baselines.tmc_budget(self._members), baselines.TMC_TOLERANCE
        return self._by_retraining(
            lambda game: baselines.tmc(game, self._members, budget, tolerance, self._rng("tmc"))
        )

    def _group_testing(self, _: MethodVariant) -> Outcome:
        budget, rng = baselines.group_testing_budget(self._members), self._rng("group testing")
        return self._by_retraining(
            lambda game: baselines.group_testing(game, self._members, budget, rng)
        )

    def _by_retraining(self, estimate: Callable[[Game], Floats]) -> Outcome:
        """It reads the truth's own table, and is charged for each coalition that it looks at."""
        worths, asked = self.utility(self.tables.mean(axis=0)), np.zeros(2**self._members, bool)

        def game(coalitions: Booleans) -> Floats:
            asked[numbers := coalitions @ 2 ** np.arange(self._members)] = True
            return worths[numbers]

        values, examples = estimate(game), self._experiment.examples
        trained = all_coalitions(self._members)[1:][asked[1:]]
        rounds = self._experiment.settings.training.rounds
        return Outcome(
            values=values.tolist(),
            seconds=self._seconds_to_train * (trained @ examples).sum() / examples.sum(),
            rounds=rounds * len(trained),
            bytes_sent=2 * rounds * trained.sum() * self._model_bytes,
        )

    def _gtg(self, _: MethodVariant) -> Outcome:
        experiment, score = self._experiment, self._experiment.scorer(self._experiment.validation)
        sizes = dict(zip(experiment.names, experiment.examples.tolist(), strict=True))

        def rebuilt(played: Round) -> Game:
            def accuracy(inside: Booleans) -> float:
                models = {name: played.trained[name] for name in compress(experiment.names, inside)}
                return score(average(models, sizes) if models else played.before)

            return lambda coalitions: np.array(list(map(accuracy, coalitions)))

        rng = self._rng("gtg")
        return self._by_one_training(
            lambda rounds: baselines.gtg(map(rebuilt, rounds), self._members, rng, self.utility)
        )

    def _dig_fl(self, _: MethodVariant) -> Outcome:
        experiment = self._experiment

        def flat(model: Arrays) -> Floats:
            return np.concatenate([model[key].ravel() for key in experiment.task.trainable])

        def steps(played: Round) -> tuple[Floats, Floats]:
            updates = np.array(
                [flat(played.trained[name]) for name in experiment.names], np.float64
            )
            return validation_gradient(experiment, played.before), updates - flat(played.before)

        weights = experiment.examples / experiment.examples.sum()
        return self._by_one_training(lambda rounds: baselines.dig_fl(map(steps, rounds), weights))

    def _by_one_training(self, estimate: Callable[[Iterator[Round]], Floats]) -> Outcome:
        experiment, started = self._experiment, time.process_time()
        values = estimate(experiment.fedavg(experiment.sites, experiment.settings.seed))
        rounds = experiment.settings.training.rounds
        return Outcome(
            values=values.tolist(),
            seconds=time.process_time() - started,
            rounds=rounds,
            bytes_sent=2 * rounds * self._members * self._model_bytes,
        )

    def _size(self, _: MethodVariant) -> Outcome:
        return Outcome(values=self._experiment.examples.tolist(), seconds=0, rounds=0, bytes_sent=0)

    def _alone(self, variant: MethodVariant) -> Outcome:
        """Its teachers are round one's, and it is charged only for their part of a training."""
        evidence, _ = self._evidence(variant, "forecast")
        experiment, recipe = self._experiment, self._experiment.settings.training
        epochs = [
            Train.for_teacher(n, experiment.settings).epochs for n in experiment.examples.tolist()
        ]
        part = np.average(epochs, weights=experiment.examples) / (
            recipe.rounds * recipe.local_epochs
        )
        return Outcome(
            values=list(evidence.metadata.teacher_accuracy.values()),
            seconds=self._seconds_to_train * part,
            rounds=1,
            bytes_sent=2 * self._members * self._model_bytes,
        )

    def _space(self, variant: MethodVariant) -> Outcome:
        evidence, cost = self._evidence(variant, variant.method)
        started, game = (
            time.process_time(),
            PrototypeGame(evidence.prototypes, evidence.validation_means),
        )
        rules = evidence.metadata.settings.valuation
        valuation = value_members(
            game,
            self._members,
            SpaceMethod().with_defaults(rules.model_copy(update={"method": "space"})),
            self._rng("shapley"),
        )
        seconds = cost.seconds + time.process_time() - started
        return cost.model_copy(update={"values": valuation.values.tolist(), "seconds": seconds})

    def _forecast(self, variant: MethodVariant) -> Outcome:
        evidence, cost = self._evidence(variant, "forecast")
        started, valuations = time.process_time(), Valuations.of(evidence)
        return cost.model_copy(
            update={
                "values": valuations.own.valuation.values.tolist(),
                "seconds": cost.seconds + time.process_time() - started,
                "accuracies": valuations.own.scores(all_coalitions(self._members)).tolist(),
                "intervals": list(map(tuple, np.asarray(valuations.intervals()).tolist())),
            }
        )

    def _evidence(self, variant: MethodVariant, method: str) -> tuple[Evidence, Outcome]:
        """Under this method's rules, with what it cost to collect."""
        utility = "linear" if method == "forecast" and not self._is_logistic else "logistic"
        overrides = _NEUTRAL | {"valuation.method": method, "valuation.utility": utility}
        experiment = self._experiment
        coordinator, seconds = experiment.round_one(
            self._out, overrides | {**variant.overrides}, variant.validation_limits
        )
        evidence = EvidenceStore(coordinator.out).load()
        metadata = evidence.metadata.model_copy(update={"rules": coordinator.study.rules})
        rounds = experiment.settings.training.rounds if method == "space-avg" else 1
        extractor = sum(
            a.nbytes for a in experiment.task.without_head(coordinator.initial).values()
        )
        embedding = 2 * (self._members * extractor + evidence.prototypes.means.nbytes)
        sent = 2 * rounds * self._members * self._model_bytes + embedding
        cost = Outcome(values=[], seconds=seconds, rounds=rounds, bytes_sent=sent)
        return replace(evidence, metadata=metadata), cost

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self._experiment.settings.seed, purpose, name=self._experiment.case.label)

    @cached_property
    def _model_bytes(self) -> int:
        initial = self._experiment.task.initial_weights(0, self._experiment.validation)
        return sum(array.nbytes for array in initial.values())

    @cached_property
    def _seconds_to_train(self) -> float:
        """Everyone, by plain FedAvg, from its first rounds. No real federation can stack."""
        experiment, started = self._experiment, time.process_time()
        timed = sum(
            1
            for _ in islice(
                experiment.fedavg(experiment.sites, experiment.settings.seed), _ROUNDS_TIMED
            )
        )
        return (time.process_time() - started) * experiment.settings.training.rounds / timed


METHODS: Final[dict[str, Callable[[MethodRunner, MethodVariant], Outcome]]] = {
    "retraining": MethodRunner._exact,
    "tmc": MethodRunner._tmc,
    "group-testing": MethodRunner._group_testing,
    "gtg": MethodRunner._gtg,
    "dig-fl": MethodRunner._dig_fl,
    "size": MethodRunner._size,
    "alone": MethodRunner._alone,
    "space-avg": MethodRunner._space,
    "space": MethodRunner._space,
    "forecast": MethodRunner._forecast,
}


def validation_gradient(experiment: Experiment, weights: Arrays) -> Floats:
    """Of the mean cross-entropy, weighted as the study's metric weights examples."""
    task, validation, model = experiment.task, experiment.validation, experiment.task.model(weights)
    parts = example_weights(validation.labels, experiment.settings.valuation.metric) / len(
        validation
    )
    # cuDNN's recurrent layers have no gradient in evaluation mode.
    with torch.backends.cudnn.flags(enabled=False):
        for rows in validation.chunks():
            logits = task.layers.logits(model, to_device(validation.inputs(rows), task.device))
            labels = to_device(validation.labels[rows], task.device)
            losses = functional.cross_entropy(logits, labels, reduction="none")
            (losses * to_device(parts[rows], task.device)).sum().backward()
    trainable = [model.get_parameter(key) for key in task.trainable]
    slopes = [torch.zeros_like(w) if w.grad is None else w.grad for w in trainable]
    return torch.cat([slope.ravel() for slope in slopes]).double().cpu().numpy()
