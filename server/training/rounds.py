"""The later rounds: FedAvg with the weights and the selection that the study chose."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedtally.common.model.inference import class_means
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Arrays, Floats
from fedtally.server.context import Coordinator
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.federation.fedavg import Coalition, CoalitionRound, fedavg_round
from fedtally.server.training.history import TrainedRound, round_results
from fedtally.server.training.plan import TrainingGroup, member_weights, select
from fedtally.server.training.state import RunState
from fedtally.server.valuation.space import PrototypeGame, SpaceMethod

# Angles between updates are measured on a sample of the weights, which keeps checkpoints small.
_UPDATE_SAMPLE = 2**14

Round = Callable[[Sequence[Coalition], int], list[CoalitionRound]]
"""Runs the round with this number for some coalitions."""


def run_round(
    coordinator: Coordinator,
    groups: Sequence[TrainingGroup],
    state: RunState,
    train: Round | None = None,
) -> RunState:
    """Train and evaluate every group's model for one more round, and return the new state.

    `train` is FedAvg over the federation, unless one is given that carries other models too.
    """
    settings = coordinator.settings
    round_number = state.round + 1
    # Before the first round there is no trained model to score with, and round one's shares stand.
    is_rescoring = settings.training.weights == "dynamic" and state.round > 0
    quorum_among: set[str] = set()
    if is_rescoring:
        groups = _with_rescored_shares(coordinator, groups, state)
        quorum_among.update(name for group in groups for name in group.names)

    coalitions = []
    for group in groups:
        weights = member_weights(group, settings.training)
        quorum_among.update(_positive_weights(group, weights))
        rng = generator(settings.seed, "selection", round_number, group.label)
        drawn = select(group, weights, _latest_updates(group, state), settings.training, rng)
        coalitions.append(
            Coalition(
                state.models[group.label],
                _positive_weights(group, drawn),
                state.moments.get(group.label, {}),
            )
        )

    train = train or partial(fedavg_round, coordinator.federation)
    results = train(coalitions, round_number)
    coordinator.federation.roster.require_quorum(quorum_among)

    models = dict(state.models)
    moments = dict(state.moments)
    updates = dict(state.updates)
    trained = []
    for group, coalition, result in zip(groups, coalitions, results, strict=True):
        models[group.label] = result.after
        if result.moments:
            moments[group.label] = result.moments
        if settings.training.selection == "clustered-update":
            for name, local_model in result.local_models.items():
                updates[name] = _sampled_update(coordinator, result.before, local_model)
        asked = group.names if is_rescoring else list(coalition.weights)
        trained.append(TrainedRound(group.label, group.names, result.after, result.weights, asked))
    history = (*state.history, *round_results(coordinator, round_number, trained))
    return RunState(round_number, models, updates, history, moments)


def _with_rescored_shares(
    coordinator: Coordinator, groups: Sequence[TrainingGroup], state: RunState
) -> list[TrainingGroup]:
    """Return the groups with SPACE's shares scored anew, each under its own current model."""
    settings = coordinator.settings
    answers = coordinator.federation.ask(
        coordinator.embed_request(
            group.names, state.models[group.label], round_number=state.round + 1
        )
        for group in groups
    )
    rescored = []
    for group in groups:
        shares = np.zeros(len(group.names))
        if answered := {name: answers[name] for name in group.names if name in answers}:
            model = state.models[group.label]
            means = class_means(coordinator.task, model, coordinator.validation_set)
            prototypes = Prototypes.collect(answered)
            rng = generator(settings.seed, "shapley", state.round, group.label)
            game = PrototypeGame(prototypes, means)
            valuation = SpaceMethod().shapley_values(game, len(answered), settings, rng)
            shares[[group.names.index(name) for name in prototypes.names]] = valuation.shares
        rescored.append(replace(group, shares=shares))
    return rescored


def _positive_weights(group: TrainingGroup, weights: Floats) -> dict[str, float]:
    by_name = zip(group.names, weights.tolist(), strict=True)
    return {name: weight for name, weight in by_name if weight > 0}


def _sampled_update(coordinator: Coordinator, before: Arrays, after: Arrays) -> Floats:
    """Return the change in the trainable weights as a vector, or a fixed sample of a long one."""
    change = np.concatenate([(after[k] - before[k]).ravel() for k in coordinator.task.trainable])
    if len(change) <= _UPDATE_SAMPLE:
        return change
    rng = generator(coordinator.settings.seed, "update sample")
    return rng.choice(change, _UPDATE_SAMPLE, replace=False)


def _latest_updates(group: TrainingGroup, state: RunState) -> Floats:
    """Return each member's latest update as a row, with zeros if it has not trained yet."""
    none_yet = np.zeros_like(next(iter(state.updates.values()), np.zeros(1)))
    return np.array([state.updates.get(name, none_yet) for name in group.names], dtype=np.float64)
