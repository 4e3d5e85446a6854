"""The later rounds: FedAvg by the report's answers. A round is state in, state out."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedtally.common.errors import RunError
from fedtally.common.model.inference import class_means, evaluate
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Arrays, Floats
from fedtally.server.context import Coordinator
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.federation.fedavg import average
from fedtally.server.results.schema import RoundResult
from fedtally.server.training.plan import TrainingGroup, member_weights, select
from fedtally.server.training.state import RunState
from fedtally.server.valuation.shapley.values import value_members
from fedtally.server.valuation.space import PrototypeGame, SpaceMethod

# Angles between updates are measured on a sample of the weights, which keeps checkpoints small.
_UPDATE_SAMPLE = 2**14


def run_round(
    coordinator: Coordinator, teams: Sequence[TrainingGroup], state: RunState
) -> RunState:
    settings, federation, number = coordinator.settings, coordinator.federation, state.round + 1
    # Before the first round there is no trained model to score with, and round one's shares stand.
    rescoring = settings.training.weights == "dynamic" and state.round > 0
    if rescoring:
        teams = _rescored(coordinator, teams, state)

    eligible = {name for team in teams for name in team.names if rescoring}
    chosen: dict[str, dict[str, float]] = {}
    for team in teams:
        weights = member_weights(team, settings.training)
        rng = generator(settings.seed, "selection", number, team.label)
        drawn = select(team, weights, _updates_of(team, state), settings.training, rng)
        eligible.update(_positive(team, weights))
        chosen[team.label] = _positive(team, drawn)

    trained = federation.ask(
        federation.training(list(chosen[label]), state.models[label], number) for label in chosen
    )
    federation.roster.require_quorum(eligible)

    models, updates, history = dict(state.models), dict(state.updates), list(state.history)
    for team in teams:
        label, asked = team.label, chosen[team.label]
        answers = {name: trained[name] for name in asked if name in trained}
        if settings.training.selection == "clustered-update":
            updates |= {n: _update(coordinator, models[label], m) for n, m in answers.items()}
        if answers:
            models[label] = average(answers, asked)
        used = {name: asked[name] / sum(asked[n] for n in answers) for name in answers}
        called = team.names if rescoring else list(asked)
        history.append(evaluate_round(coordinator, number, label, models[label], used, called))
    return RunState(number, models, updates, tuple(history))


def _rescored(
    coordinator: Coordinator, teams: Sequence[TrainingGroup], state: RunState
) -> list[TrainingGroup]:
    """The teams with SPACE's shares scored anew, each under its own current model."""
    settings, federation = coordinator.settings, coordinator.federation
    answers = federation.ask(
        coordinator.embedding(team.names, state.models[team.label], round_number=state.round + 1)
        for team in teams
    )
    rules, rescored = SpaceMethod().with_defaults(settings.valuation), []
    for team in teams:
        shares = np.zeros(len(team.names))
        if answered := {name: answers[name] for name in team.names if name in answers}:
            means = class_means(coordinator.task, state.models[team.label], coordinator.validation)
            prototypes = Prototypes.collect(answered)
            rng = generator(settings.seed, "shapley", state.round, team.label)
            valuation = value_members(PrototypeGame(prototypes, means), len(answered), rules, rng)
            shares[[team.names.index(name) for name in prototypes.names]] = valuation.shares
        rescored.append(replace(team, shares=shares))
    return rescored


def _positive(team: TrainingGroup, weights: Floats) -> dict[str, float]:
    return {name: w for name, w in zip(team.names, weights.tolist(), strict=True) if w > 0}


def _update(coordinator: Coordinator, before: Arrays, after: Arrays) -> Floats:
    change = np.concatenate([(after[k] - before[k]).ravel() for k in coordinator.task.trainable])
    if len(change) <= _UPDATE_SAMPLE:
        return change
    rng = generator(coordinator.settings.seed, "update sample")
    return rng.choice(change, _UPDATE_SAMPLE, replace=False)


def _updates_of(team: TrainingGroup, state: RunState) -> Floats:
    """A row a member, with zeros for one that has not trained yet."""
    none_yet = np.zeros_like(next(iter(state.updates.values()), np.zeros(1)))
    return np.array([state.updates.get(name, none_yet) for name in team.names], dtype=np.float64)


def evaluate_round(
    coordinator: Coordinator,
    number: int,
    label: str,
    model: Arrays,
    weights: dict[str, float],
    called: Sequence[str],
) -> RoundResult:
    eval_set, metric = (
        coordinator.test or coordinator.validation,
        coordinator.settings.valuation.metric,
    )
    accuracy, loss = evaluate(coordinator.task, model, eval_set, metric)
    if not math.isfinite(loss):
        raise RunError(f"The model diverged in round {number}. Lower training.learning-rate.")
    failures = coordinator.federation.roster.failures
    return RoundResult(
        round=number,
        group=label,
        accuracy=accuracy,
        loss=loss,
        weights=weights,
        missed={name: failures[name] for name in called if name in failures},
    )
