"""Adding a part to the evidence: what to retrain, and the scores of what was trained."""

from collections.abc import Mapping

import numpy as np

from fedtally.common.model.compute import backend_on
from fedtally.common.model.inference import run_inference
from fedtally.common.study.rules import changes_between, used_values
from fedtally.common.util.arrays import Floats
from fedtally.common.util.build import this_build
from fedtally.common.util.progress import log, track
from fedtally.server.context import Coordinator
from fedtally.server.evidence.model_size import size_of_model
from fedtally.server.evidence.part_store import adding_part
from fedtally.server.evidence.parts import CoalitionTraining, LeftOut, Part, PartMetadata
from fedtally.server.evidence.schema import Evidence
from fedtally.server.groups.questions import groups_in_question
from fedtally.server.training.retrainer import Planner, Retrainer
from fedtally.server.valuation.retraining.budget import remaining_budget, spent_budget
from fedtally.server.valuation.retraining.choice import choose_trainings
from fedtally.server.valuation.retraining.validation_set import weightings_of
from fedtally.server.valuation.valuations import Valuations


def planner_for(coordinator: Coordinator, evidence: Evidence) -> Planner:
    """Return the function that chooses what is left of the budget in force."""
    retrain = coordinator.settings.valuation.retrain
    if not retrain or _is_spent(evidence, coordinator):
        return lambda _limits: []
    size = evidence.metadata.model_size or size_of_model(coordinator.task)
    budget = remaining_budget(evidence, retrain, size)
    has_left_out = bool(evidence.parts and evidence.parts[-1].metadata.left_out)
    if not (budget or has_left_out):
        if spent := spent_budget(evidence):
            log.warning(
                "The evidence already has %d retrained coalitions. Nothing is added.", spent
            )
        return lambda _limits: []
    valuations = Valuations.of(evidence, backend_on(coordinator.task.device))
    wanted = groups_in_question(evidence, valuations)

    def plan(limits: Mapping[str, int]) -> list[CoalitionTraining]:
        return choose_trainings(evidence, valuations, budget, wanted=wanted, limits=limits)

    return plan


def _is_spent(evidence: Evidence, coordinator: Coordinator) -> bool:
    """Tell whether the latest part has trained all that it chose under this very budget."""
    if not evidence.parts:
        return False
    latest = evidence.parts[-1].metadata
    rules = evidence.metadata.rules | used_values(latest.changes)
    is_same_budget = rules.get("valuation.retrain") == coordinator.settings.valuation.retrain
    return is_same_budget and not latest.left_out


def add_part(coordinator: Coordinator, evidence: Evidence, retrainer: Retrainer) -> None:
    """Score the retrained models and add them to the evidence, unless nothing in it is new."""
    earlier = evidence.parts[-1].metadata.left_out if evidence.parts else ()
    if not retrainer.trained and set(retrainer.left_out) <= set(earlier):
        return
    weightings = weightings_of(evidence)
    metric = coordinator.study.metric
    trainings: list[CoalitionTraining] = []
    left_out = list(retrainer.left_out)
    scores: list[Floats] = []
    # In the plan's order, so that nothing depends on which of them were held up.
    finished = [training for training in retrainer.plan if training in retrainer.trained]
    with adding_part(coordinator.out) as folder:
        for training in track(finished, "Scoring the retrained coalitions"):
            model = retrainer.store.trained(training)
            outputs = model and run_inference(coordinator.task, model, coordinator.validation)
            if not (model and outputs):
                left_out.append(LeftOut(training=training, reason="its model diverged"))
                continue
            folder.save_model(len(trainings), model)
            folder.save_predictions(len(trainings), outputs.predictions)
            statistics = metric.statistics(outputs.predictions[None], evidence.targets)
            scores.append(metric.scores(statistics, evidence.targets, weightings)[0])
            trainings.append(training)
        metadata = PartMetadata(
            fedtally_version=this_build().fedtally_version,
            source_hash=this_build().source_hash,
            changes=changes_between(evidence.metadata.rules, coordinator.study.rules),
            trainings=tuple(trainings),
            left_out=tuple(left_out),
        )
        folder.save(Part(metadata, np.reshape(scores, (len(scores), weightings.shape[1]))))
    retrainer.store.discard_trained()
