"""Deciding what is left to retrain, from the budget in force and the evidence so far."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fedtally.common.model.compute import backend_on
from fedtally.common.study.rules import used_values
from fedtally.common.util.progress import log
from fedtally.server.context import Coordinator
from fedtally.server.evidence.model_size import size_of_model
from fedtally.server.evidence.parts import CoalitionTraining
from fedtally.server.evidence.schema import Evidence
from fedtally.server.groups.questions import groups_in_question
from fedtally.server.training.retrainer import Planner
from fedtally.server.valuation.retraining.budget import (
    forbids_every_coalition,
    remaining_budget,
    spent_budget,
)
from fedtally.server.valuation.retraining.choice import choose_trainings
from fedtally.server.valuation.valuations import Valuations


def planner_for(coordinator: Coordinator, evidence: Evidence) -> Planner:
    """Return the function that chooses what is left of the budget in force."""
    retrain = coordinator.settings.valuation.retrain
    is_spent = _is_spent(evidence, coordinator)
    if not retrain or (is_spent and not _is_lifted(evidence, coordinator.federation.roster.limits)):
        return lambda _limits: []
    size = evidence.metadata.model_size or size_of_model(coordinator.task)
    budget = remaining_budget(evidence, retrain, size)
    has_left_out = bool(evidence.parts and evidence.parts[-1].metadata.left_out)
    if not (budget or has_left_out):
        if forbids_every_coalition(evidence):
            log.warning("Nothing is retrained: valuation.smallest-coalition allows only everyone.")
        elif spent := spent_budget(evidence):
            log.warning(
                "The evidence already has %d retrained coalitions. Nothing is added, unless you "
                "raise valuation.retrain.",
                spent,
            )
        return lambda _limits: []
    valuations = Valuations.of(evidence, backend_on(coordinator.task.device))
    wanted = groups_in_question(evidence, valuations)

    def plan(limits: Mapping[str, int]) -> list[CoalitionTraining]:
        if is_spent:  # what a limit has already allowed under this budget counts against it
            if not _is_lifted(evidence, limits):
                return []
            used = Counter(name for each in _limited_trainings(evidence) for name in each.members)
            limits = {name: max(0, most - used[name]) for name, most in limits.items()}
        return choose_trainings(evidence, valuations.pooled, budget, wanted=wanted, limits=limits)

    return plan


def _is_spent(evidence: Evidence, coordinator: Coordinator) -> bool:
    """Tell whether the latest part has trained all that it chose under this very budget."""
    if not evidence.parts:
        return False
    latest = evidence.parts[-1].metadata
    rules = evidence.metadata.rules | used_values(latest.changes)
    is_same_budget = rules.get("valuation.retrain") == coordinator.settings.valuation.retrain
    return is_same_budget and not latest.left_out


def _is_lifted(evidence: Evidence, limits: Mapping[str, int]) -> bool:
    """Tell whether some member now accepts more trainings than it did for the latest part."""
    return any(name not in limits or limits[name] > most for name, most in evidence.limits.items())


def _limited_trainings(evidence: Evidence) -> Iterator[CoalitionTraining]:
    """Yield the evidence's trainings that count against a limit: all but everyone's."""
    everyone = CoalitionTraining(members=evidence.names)
    for part in evidence.parts:
        yield from (training for training in part.metadata.trainings if training != everyone)
