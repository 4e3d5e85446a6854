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
from fedtally.bench.case import Arena, Case, Handicap, Round
from fedtally.bench.ledger import Ledger
from fedtally.bench.retraining import retrained
from fedtally.common.arrays import Arrays, Booleans, Floats
from fedtally.common.compute import to_device
from fedtally.common.metric import example_weights
from fedtally.common.requests import Train
from fedtally.common.seeds import generator
from fedtally.server.aggregate import average
from fedtally.server.appraisal import Appraisal
from fedtally.server.evidence import Evidence
from fedtally.server.valuation.game import Game, all_coalitions
from fedtally.server.valuation.members import value_members
from fedtally.server.valuation.shapley import values_of_table
from fedtally.server.valuation.space import PrototypeGame

_ROUNDS_TIMED: Final = 3
# These would refuse space-avg, and round one's evidence doesn't depend on them.
_NEUTRAL: Final = {"training.weights": "size", "groups.benefit": "size"}


@dataclass(frozen=True)
class Entrant:
    method: str
    variation: str = ""
    """Words for how the next two depart from the study."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    handicap: Handicap = field(default_factory=Handicap)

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


class Contest:
    def __init__(self, case: Case, repeats: int, is_logistic: bool, out: Path) -> None:
        self._arena, self._out, self._is_logistic = case.open(), out, is_logistic
        self._members, self._repeats = len(case.sites), repeats
        self.tables = retrained(self._arena, repeats, out)

    def utility(self, accuracies: Floats) -> Floats:
        rules = self._arena.settings.valuation
        logistic: Floats = expit(rules.steepness * (accuracies - rules.threshold))
        return logistic if self._is_logistic else accuracies

    def outcome(self, entrant: Entrant) -> Outcome:
        rules = self._arena.study_with(entrant.overrides).rules
        # The rules alone won't do: a plain entrant sets the study's own utility aside.
        departures = [dict(entrant.overrides), vars(entrant.handicap)]
        circumstances = [rules, *departures, self._repeats, self._is_logistic]
        key, ledger = self._arena.key(entrant.method, circumstances), Ledger(self._out)
        if (known := ledger.get(key)[0]) is None:
            known = METHODS[entrant.method](self, entrant).model_dump()
            ledger.put({key: known})
        return Outcome.model_validate(known)

    def _exact(self, _: Entrant) -> Outcome:
        return self._by_retraining(
            lambda game: values_of_table(game(all_coalitions(self._members)))
        )

    def _tmc(self, _: Entrant) -> Outcome:
        budget, tolerance = baselines.tmc_budget(self._members), baselines.TMC_TOLERANCE
        return self._by_retraining(
            lambda game: baselines.tmc(game, self._members, budget, tolerance, self._rng("tmc"))
        )

    def _group_testing(self, _: Entrant) -> Outcome:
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

        values, examples = estimate(game), self._arena.examples
        trained = all_coalitions(self._members)[1:][asked[1:]]
        rounds = self._arena.settings.training.rounds
        return Outcome(
            values=values.tolist(),
            seconds=self._seconds_to_train * (trained @ examples).sum() / examples.sum(),
            rounds=rounds * len(trained),
            bytes_sent=2 * rounds * trained.sum() * self._model_bytes,
        )

    def _gtg(self, _: Entrant) -> Outcome:
        arena, score = self._arena, self._arena.scorer(self._arena.validation)
        sizes = dict(zip(arena.names, arena.examples.tolist(), strict=True))

        def rebuilt(played: Round) -> Game:
            def accuracy(inside: Booleans) -> float:
                models = {name: played.trained[name] for name in compress(arena.names, inside)}
                return score(average(models, sizes) if models else played.before)

            return lambda coalitions: np.array(list(map(accuracy, coalitions)))

        rng = self._rng("gtg")
        return self._by_one_training(
            lambda rounds: baselines.gtg(map(rebuilt, rounds), self._members, rng, self.utility)
        )

    def _dig_fl(self, _: Entrant) -> Outcome:
        arena = self._arena

        def flat(model: Arrays) -> Floats:
            return np.concatenate([model[key].ravel() for key in arena.task.trainable])

        def steps(played: Round) -> tuple[Floats, Floats]:
            updates = np.array([flat(played.trained[name]) for name in arena.names], np.float64)
            return validation_gradient(arena, played.before), updates - flat(played.before)

        weights = arena.examples / arena.examples.sum()
        return self._by_one_training(lambda rounds: baselines.dig_fl(map(steps, rounds), weights))

    def _by_one_training(self, estimate: Callable[[Iterator[Round]], Floats]) -> Outcome:
        arena, started = self._arena, time.process_time()
        values = estimate(arena.fedavg(arena.sites, arena.settings.seed))
        rounds = arena.settings.training.rounds
        return Outcome(
            values=values.tolist(),
            seconds=time.process_time() - started,
            rounds=rounds,
            bytes_sent=2 * rounds * self._members * self._model_bytes,
        )

    def _size(self, _: Entrant) -> Outcome:
        return Outcome(values=self._arena.examples.tolist(), seconds=0, rounds=0, bytes_sent=0)

    def _alone(self, entrant: Entrant) -> Outcome:
        """Its teachers are round one's, and it is charged only for their part of a training."""
        evidence, _ = self._evidence(entrant, "forecast")
        arena, recipe = self._arena, self._arena.settings.training
        epochs = [Train.for_teacher(n, arena.settings).epochs for n in arena.examples.tolist()]
        part = np.average(epochs, weights=arena.examples) / (recipe.rounds * recipe.local_epochs)
        return Outcome(
            values=list(evidence.minutes.teacher_accuracy.values()),
            seconds=self._seconds_to_train * part,
            rounds=1,
            bytes_sent=2 * self._members * self._model_bytes,
        )

    def _space(self, entrant: Entrant) -> Outcome:
        evidence, cost = self._evidence(entrant, entrant.method)
        started, game = (
            time.process_time(),
            PrototypeGame(evidence.prototypes, evidence.validation_means),
        )
        rules = evidence.minutes.settings.valuation
        valuation = value_members(
            game, self._members, rules.for_method(rules.method), self._rng("shapley")
        )
        seconds = cost.seconds + time.process_time() - started
        return cost.model_copy(update={"values": valuation.values.tolist(), "seconds": seconds})

    def _forecast(self, entrant: Entrant) -> Outcome:
        evidence, cost = self._evidence(entrant, "forecast")
        started, appraisal = time.process_time(), Appraisal.of(evidence)
        return cost.model_copy(
            update={
                "values": appraisal.valuation.values.tolist(),
                "seconds": cost.seconds + time.process_time() - started,
                "accuracies": appraisal.scores(all_coalitions(self._members)).tolist(),
                "intervals": list(map(tuple, np.asarray(appraisal.intervals()).tolist())),
            }
        )

    def _evidence(self, entrant: Entrant, method: str) -> tuple[Evidence, Outcome]:
        """Under this method's rules, with what it cost to collect."""
        utility = "linear" if method == "forecast" and not self._is_logistic else "logistic"
        overrides = _NEUTRAL | {"valuation.method": method, "valuation.utility": utility}
        arena = self._arena
        coordinator, seconds = arena.round_one(
            self._out, overrides | {**entrant.overrides}, entrant.handicap
        )
        evidence = coordinator.folder.evidence()
        minutes = evidence.minutes.model_copy(update={"rules": coordinator.study.rules})
        rounds = arena.settings.training.rounds if method == "space-avg" else 1
        extractor = sum(a.nbytes for a in arena.task.without_head(coordinator.initial).values())
        embedding = 2 * (self._members * extractor + evidence.prototypes.means.nbytes)
        sent = 2 * rounds * self._members * self._model_bytes + embedding
        cost = Outcome(values=[], seconds=seconds, rounds=rounds, bytes_sent=sent)
        return replace(evidence, minutes=minutes), cost

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self._arena.settings.seed, purpose, name=self._arena.case.label)

    @cached_property
    def _model_bytes(self) -> int:
        initial = self._arena.task.initial_weights(0, self._arena.validation)
        return sum(array.nbytes for array in initial.values())

    @cached_property
    def _seconds_to_train(self) -> float:
        """Everyone, by plain FedAvg, from its first rounds. No real federation can stack."""
        arena, started = self._arena, time.process_time()
        timed = sum(
            1 for _ in islice(arena.fedavg(arena.sites, arena.settings.seed), _ROUNDS_TIMED)
        )
        return (time.process_time() - started) * arena.settings.training.rounds / timed


METHODS: Final[dict[str, Callable[[Contest, Entrant], Outcome]]] = {
    "retraining": Contest._exact,
    "tmc": Contest._tmc,
    "group-testing": Contest._group_testing,
    "gtg": Contest._gtg,
    "dig-fl": Contest._dig_fl,
    "size": Contest._size,
    "alone": Contest._alone,
    "space-avg": Contest._space,
    "space": Contest._space,
    "forecast": Contest._forecast,
}


def validation_gradient(arena: Arena, weights: Arrays) -> Floats:
    """Of the mean cross-entropy, weighted as the study's metric weights examples."""
    task, validation, model = arena.task, arena.validation, arena.task.model(weights)
    parts = example_weights(validation.labels, arena.settings.valuation.metric) / len(validation)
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
