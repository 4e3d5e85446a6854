"""Training by round one's answers: accuracy by round under each way to weight and pick members."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

from fedtally.bench.cache import ResultCache
from fedtally.bench.case import Case, ValidationLimits, refuse_settings
from fedtally.bench.paper import Source, paper_cases
from fedtally.bench.plots import accuracy_by_round
from fedtally.bench.workers import Workers
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Floats
from fedtally.common.util.files import write_atomically
from fedtally.server.context import Coordinator
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.report.tables import as_csv
from fedtally.server.run.build_report import build_report
from fedtally.server.training.plan import EVERYONE, TrainingGroup, training_groups
from fedtally.server.training.rounds import run_round
from fedtally.server.training.state import RunState
from fedtally.server.valuation.shapley.values import value_members
from fedtally.server.valuation.space import PrototypeGame, SpaceMethod
from fedtally.server.valuation.valuations import Valuations

Plans = Mapping[str, Mapping[str, Any]]
"""Settings by the name of each plan. The first is the one that the others are measured against."""

_SPACE: Final = {"valuation.method": "space"}
_WEIGHTS: Final[Plans] = {
    "size": _SPACE | {"training.weights": "size"},
    "static": _SPACE | {"training.weights": "static"},
    "dynamic": _SPACE | {"training.weights": "dynamic"},
    "static, by forecast": {"valuation.method": "forecast", "training.weights": "static"},
    "fitted": {"valuation.method": "forecast", "training.weights": "fitted"},
}
# Fraboni et al. draw ten of their hundred. A teacher needn't play all the many rounds.
_HUNDRED: Final = {"training.rounds": 100, "training.draws": 10, "training.teacher-epochs": 10}


def _schemes(alpha: float) -> Plans:
    """The paper blends shares into the draw only where members are unlike each other."""
    blend = 0.5 if alpha < 1 else 0.0
    names = ("multinomial", "clustered-size", "clustered-update", "clustered-prototype")
    return {n: _SPACE | {"training.selection": n, "training.share-blend": blend} for n in names}


def trials_of(
    source: Source,
    settings: Sequence[str],
    faulty: float,
    alphas: Sequence[float],
    overrides: Mapping[str, Any],
) -> list[tuple[Case, Plans]]:
    refuse_settings(overrides, "training.start", "valuation.method")
    trials = [(case, _WEIGHTS) for case in paper_cases(source, settings, [faulty], overrides)]
    for alpha in dict.fromkeys(alphas):
        cases = (
            d.dirichlet_case(alpha, _HUNDRED | {**overrides})
            for d in source.partitioners("cifar10")
        )
        trials += [(case, _schemes(alpha)) for case in cases]
    return trials


@dataclass(frozen=True)
class Result:
    """Over the last tenth of the rounds, as a mean and a deviation between seeds."""

    setting: str
    plan: str
    accuracy: float
    accuracy_deviation: float | None
    gain: float
    """Over the setting's first plan."""
    gain_deviation: float | None


def compare_plans(
    trials: Sequence[tuple[Case, Plans]], out: Path, workers: Workers
) -> list[Result]:
    jobs = [partial(_train, case, plans, out) for case, plans in trials]
    rows, by_seed = [], dict[tuple[str, str], list[list[float]]]()
    for (case, _), histories in zip(trials, workers.run(jobs, "Training"), strict=True):
        for plan, history in histories.items():
            by_seed.setdefault((case.setting, plan), []).append(history)
            rows += [(case.setting, plan, case.seed, *each) for each in enumerate(history, start=1)]

    curves = {key: np.array(histories) for key, histories in by_seed.items()}
    results, baselines = [], dict[str, Floats]()
    for (setting, plan), curve in curves.items():
        final = curve[:, -max(1, curve.shape[1] // 10) :].mean(axis=1)
        gains = final - baselines.setdefault(setting, final)
        results.append(Result(setting, plan, *_spread(final), *_spread(gains)))

    columns = [field.name for field in fields(Result)]
    write_atomically(out / "selection.csv", as_csv(columns, map(astuple, results)))
    write_atomically(
        out / "rounds.csv", as_csv(["setting", "plan", "seed", "round", "accuracy"], rows)
    )
    means = {key: curve.mean(axis=0) for key, curve in curves.items()}
    write_atomically(out / "selection.png", accuracy_by_round(means))
    return results


def _spread(by_seed: Floats) -> tuple[float, float | None]:
    return float(by_seed.mean()), float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None


def _train(case: Case, plans: Plans, out: Path) -> dict[str, list[float]]:
    experiment, cache, histories = case.open(), ResultCache(out), {}
    for plan, overrides in plans.items():
        study = experiment.study_with(overrides)
        if (history := cache.get(key := experiment.key("plan", study.rules))[0]) is None:
            coordinator = replace(
                experiment.round_one(out, _SPACE, ValidationLimits())[0], study=study
            )
            team = _team(coordinator)
            state = RunState(0, {team.label: coordinator.initial})
            while state.round < study.settings.training.rounds:
                state = run_round(coordinator, [team], state)
            cache.put({key: (history := [result.accuracy for result in state.history])})
        histories[plan] = history
    return histories


def _team(coordinator: Coordinator) -> TrainingGroup:
    evidence, settings = EvidenceStore(coordinator.out).load(), coordinator.settings
    if settings.valuation.method == "forecast":
        metadata = evidence.metadata.model_copy(update={"rules": coordinator.study.rules})
        evidence = replace(evidence, metadata=metadata)
        return training_groups(
            build_report(evidence, Valuations.of(evidence), {}), evidence, settings
        )[0]
    # A whole report on a hundred members would take longer than their training.
    game, members = (
        PrototypeGame(evidence.prototypes, evidence.validation_means),
        len(evidence.examples),
    )
    rules, rng = (
        SpaceMethod().with_defaults(settings.valuation),
        generator(settings.seed, "shapley"),
    )
    shares = value_members(game, members, rules, rng).shares
    return TrainingGroup(EVERYONE, evidence.prototypes, evidence.examples, shares)
