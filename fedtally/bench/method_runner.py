"""Each way of valuing members, run on one federation with its cost counted."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any, Final

import numpy as np
from pydantic import AliasChoices, BaseModel, Field
from scipy.special import expit

from fedtally.bench import baselines
from fedtally.bench.cache import ResultCache
from fedtally.bench.case import Case
from fedtally.bench.experiment import Experiment, load_evidence
from fedtally.bench.no_member import NoMember, no_member
from fedtally.bench.retraining import retrained
from fedtally.bench.validation_gradient import validation_gradient
from fedtally.bench.validation_limits import ValidationLimits
from fedtally.common.protocol.requests import Train
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.federation.fedavg import CoalitionRound, average
from fedtally.server.valuation import registry
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.game import Game, all_coalitions
from fedtally.server.valuation.method import ValuationMethod
from fedtally.server.valuation.shapley.exact import shapley_from_table
from fedtally.server.valuation.valuations import Valuations

_ROUNDS_TIMED: Final = 3
# These would refuse space-avg, and round one's evidence doesn't depend on them.
_NEUTRAL: Final = {"training.weights": "size", "groups.benefit": "size"}


@dataclass(frozen=True)
class MethodVariant:
    """A method as the study has it, or under an ablation."""

    method: str
    variation: str = ""
    """Words for how `overrides` and `validation_limits` depart from the study."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    validation_limits: ValidationLimits = field(default_factory=ValidationLimits)

    def __str__(self) -> str:
        return f"{self.method}, {self.variation}" if self.variation else self.method


class Outcome(BaseModel, frozen=True):
    """One method's values for one federation, with its costs. The cache stores these fields."""

    values: list[float]
    seconds: float
    """CPU time, with the members taking turns."""
    rounds: float
    bytes_sent: float
    """The arrays that go to and from all members."""
    scores: list[float] | None = Field(
        default=None, validation_alias=AliasChoices("scores", "accuracies")
    )
    """Of every coalition, if the method predicts them. Release 0.1.0 stored them as accuracies."""
    intervals: list[tuple[float, float]] | None = None


class MethodRunner:
    """Runs any method on one case, whose coalitions have all been retrained."""

    def __init__(self, case: Case, repeats: int, is_logistic: bool, out: Path) -> None:
        self._experiment = Experiment(case)
        self._members = len(case.sites)
        self._repeats = repeats
        self._is_logistic = is_logistic
        self._out = out
        self.metric = self._experiment.settings.metric
        self.tables = retrained(self._experiment, repeats, out)
        """The retrained scores: repeats x coalitions."""

    def utility(self, scores: Floats) -> Floats:
        """Return what the Shapley values are of: the scores, or their logistic."""
        if not self._is_logistic:
            return scores
        rules = self._experiment.settings.valuation
        logistic: Floats = expit(rules.steepness * (scores - rules.threshold))
        return logistic

    def outcome(self, variant: MethodVariant) -> Outcome:
        """Return a variant's values and costs, from the cache if it has them."""
        rules = self._experiment.study_with(variant.overrides).rules
        # The overrides count too: without one, a method sets the study's own utility aside.
        variations = [dict(variant.overrides), vars(variant.validation_limits)]
        key_inputs = [rules, *variations, self._repeats, self._is_logistic]
        key = self._experiment.key(variant.method, key_inputs)
        cache = ResultCache(self._out)
        [stored] = cache.get(key)
        if stored is None:
            stored = METHODS[variant.method](self, variant).model_dump()
            cache.put({key: stored})
        return Outcome.model_validate(stored)

    def _exact(self, _: MethodVariant) -> Outcome:
        return self._by_retraining(
            lambda game: shapley_from_table(game(all_coalitions(self._members)))
        )

    def _tmc(self, _: MethodVariant) -> Outcome:
        budget = baselines.tmc_budget(self._members)
        rng = self._rng("tmc")
        return self._by_retraining(
            lambda game: baselines.tmc(game, self._members, budget, baselines.TMC_TOLERANCE, rng)
        )

    def _group_testing(self, _: MethodVariant) -> Outcome:
        budget = baselines.group_testing_budget(self._members)
        rng = self._rng("group testing")
        return self._by_retraining(
            lambda game: baselines.group_testing(game, self._members, budget, rng)
        )

    def _by_retraining(self, estimate: Callable[[Game], Floats]) -> Outcome:
        """Run an estimator on the truth's own table, and charge for each coalition it reads."""
        worths = self.utility(self.tables.mean(axis=0))
        was_read = np.zeros(2**self._members, bool)

        def game(coalitions: Booleans) -> Floats:
            bitmasks = coalitions @ 2 ** np.arange(self._members)
            was_read[bitmasks] = True
            return worths[bitmasks]

        values = estimate(game)
        examples = self._experiment.examples
        trained = all_coalitions(self._members)[1:][was_read[1:]]
        rounds = self._experiment.settings.training.rounds
        return Outcome(
            values=values.tolist(),
            seconds=self._seconds_to_train * (trained @ examples).sum() / examples.sum(),
            rounds=rounds * len(trained),
            bytes_sent=2 * rounds * trained.sum() * self._model_bytes,
        )

    def _gtg(self, _: MethodVariant) -> Outcome:
        experiment = self._experiment
        evaluator = experiment.evaluator(experiment.validation)
        baseline = self._no_member()

        def game_of(result: CoalitionRound) -> Game:
            """Score a coalition by the average of its members' local models in this round."""

            def score(coalition: Booleans) -> float:
                names = compress(experiment.names, coalition)
                models = {name: result.local_models[name] for name in names}
                model = average(models, experiment.sizes) if models else result.before
                return evaluator.score(model)

            return lambda coalitions: baseline.counted(np.array(list(map(score, coalitions))))

        rng = self._rng("gtg")
        return self._by_one_training(
            lambda rounds: baselines.gtg(map(game_of, rounds), self._members, rng, self.utility)
        )

    def _dig_fl(self, _: MethodVariant) -> Outcome:
        experiment = self._experiment

        def flat(model: Arrays) -> Floats:
            return np.concatenate([model[key].ravel() for key in experiment.task.trainable])

        def gradient_and_updates(result: CoalitionRound) -> tuple[Floats, Floats]:
            local_models = [flat(result.local_models[name]) for name in experiment.names]
            updates = np.array(local_models, np.float64) - flat(result.before)
            return validation_gradient(experiment, result.before), updates

        weights = experiment.examples / experiment.examples.sum()
        return self._by_one_training(
            lambda rounds: baselines.dig_fl(map(gradient_and_updates, rounds), weights)
        )

    def _by_one_training(self, estimate: Callable[[Iterator[CoalitionRound]], Floats]) -> Outcome:
        """Run an estimator on the rounds of one training of everyone."""
        started = time.process_time()
        values = estimate(self._train_everyone())
        rounds = self._experiment.settings.training.rounds
        return Outcome(
            values=values.tolist(),
            seconds=time.process_time() - started,
            rounds=rounds,
            bytes_sent=2 * rounds * self._members * self._model_bytes,
        )

    def _size(self, _: MethodVariant) -> Outcome:
        return Outcome(values=self._experiment.examples.tolist(), seconds=0, rounds=0, bytes_sent=0)

    def _alone(self, variant: MethodVariant) -> Outcome:
        """Value members by their teachers' scores, and charge only for training those."""
        evidence, _ = self._evidence(variant, ForecastMethod())
        settings = self._experiment.settings
        examples = self._experiment.examples
        teachers = [Train.for_teacher(size, settings) for size in examples.tolist()]
        passes = [teacher.epochs / teacher.thinning for teacher in teachers]
        study_epochs = settings.training.rounds * settings.training.local_epochs
        fraction_of_a_training = np.average(passes, weights=examples) / study_epochs
        values = np.array([evidence.metadata.teacher_score[name] for name in evidence.names])
        # Only an accuracy under `chance` is taken whole. A log loss, for one, has no natural zero.
        if not (settings.metric.is_accuracy and settings.valuation.baseline == "chance"):
            baseline = self._no_member()
            values = baseline.counted(values) - baseline.score
        return Outcome(
            values=values.tolist(),
            seconds=self._seconds_to_train * fraction_of_a_training,
            rounds=1,
            bytes_sent=2 * self._members * self._model_bytes,
        )

    def _by_valuation_method(self, variant: MethodVariant) -> Outcome:
        """Run one of the product's own methods, and charge for round one and the valuation."""
        method = registry.METHODS[variant.method]
        evidence, cost = self._evidence(variant, method)
        started = time.process_time()
        if method.scores_accuracy:
            valuations = Valuations.of(evidence)
            seconds = cost.seconds + time.process_time() - started
            fields = self._values_and_predictions(valuations)
        else:
            scores = method.value(evidence).scores
            seconds = cost.seconds + time.process_time() - started
            # Valued again with the case's own generator, so that cases share no sampling error.
            settings = evidence.metadata.settings
            valuation = method.shapley_values(scores, self._members, settings, self._rng("shapley"))
            fields = {"values": valuation.values.tolist()}
        return cost.model_copy(update={**fields, "seconds": seconds})

    def _values_and_predictions(self, valuations: Valuations) -> dict[str, Any]:
        """Return the fields of the outcome of a method that predicts scores."""
        intervals = valuations.intervals()
        return {
            "values": valuations.paid.valuation.values.tolist(),
            "scores": valuations.paid.scores(all_coalitions(self._members)).tolist(),
            "intervals": None if intervals is None else list(map(tuple, intervals.tolist())),
        }

    def _evidence(
        self, variant: MethodVariant, method: ValuationMethod
    ) -> tuple[Evidence, Outcome]:
        """Return the evidence under this method's rules, and what it cost to collect."""
        experiment = self._experiment
        utility = "linear" if method.scores_accuracy and not self._is_logistic else "logistic"
        overrides = _NEUTRAL | {"valuation.method": method.name, "valuation.utility": utility}
        coordinator, seconds = experiment.round_one(
            self._out, {**overrides, **variant.overrides}, variant.validation_limits
        )
        evidence = load_evidence(coordinator)
        rounds = 1 if method.has_teachers else experiment.settings.training.rounds
        bytes_sent = 2 * rounds * self._members * self._model_bytes
        if isinstance(evidence, ClassEvidence):
            extractor_bytes = _bytes_in(experiment.task.without_head(coordinator.initial))
            # Twice: for the student and for the probe.
            bytes_sent += 2 * (self._members * extractor_bytes + evidence.prototypes.means.nbytes)
        return evidence, Outcome(values=[], seconds=seconds, rounds=rounds, bytes_sent=bytes_sent)

    def _no_member(self) -> NoMember:
        """Return the baseline on the validation set, which is all that a method may see."""
        return no_member(self._experiment, self._experiment.validation, self._out)

    def _train_everyone(self) -> Iterator[CoalitionRound]:
        return self._experiment.fedavg(self._experiment.names, self._experiment.settings.seed)

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self._experiment.settings.seed, purpose, name=self._experiment.case.label)

    @cached_property
    def _model_bytes(self) -> int:
        return _bytes_in(self._experiment.task.initial_weights(0, self._experiment.validation))

    @cached_property
    def _seconds_to_train(self) -> float:
        """The CPU time to train everyone, estimated from the first rounds.

        It is by plain FedAvg, since no real federation can train as a stack.
        """
        started = time.process_time()
        rounds_timed = sum(1 for _ in islice(self._train_everyone(), _ROUNDS_TIMED))
        seconds = time.process_time() - started
        return seconds * self._experiment.settings.training.rounds / rounds_timed


# By the name that `--method` takes, in the order of the results' rows.
METHODS: Final[dict[str, Callable[[MethodRunner, MethodVariant], Outcome]]] = {
    "retraining": MethodRunner._exact,
    "tmc": MethodRunner._tmc,
    "group-testing": MethodRunner._group_testing,
    "gtg": MethodRunner._gtg,
    "dig-fl": MethodRunner._dig_fl,
    "size": MethodRunner._size,
    "alone": MethodRunner._alone,
    # The tables' rows are in this order, which ends with the default method.
    **dict.fromkeys(reversed(registry.METHODS), MethodRunner._by_valuation_method),
}


def _bytes_in(model: Arrays) -> int:
    return sum(array.nbytes for array in model.values())
