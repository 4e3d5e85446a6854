"""Adding a part to the evidence: the retrained models, and all that judges them."""

from collections.abc import Callable, Mapping
from functools import partial

from fedtally.common.model.inference import run_inference
from fedtally.common.study.rules import changes_between
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.build import this_build
from fedtally.common.util.progress import progress_step, track
from fedtally.server.context import Coordinator
from fedtally.server.evidence.judgements import Judgements, Subject
from fedtally.server.evidence.part_store import PartFolder, adding_part, part_folders
from fedtally.server.evidence.parts import CoalitionTraining, LeftOut, Part, PartMetadata
from fedtally.server.evidence.schema import Evidence
from fedtally.server.training.final_judging import judge_models, personalise
from fedtally.server.training.retrainer import Retrainer
from fedtally.server.valuation.retraining.part_scores import validation_scores


def add_part(
    coordinator: Coordinator,
    evidence: Evidence,
    retrainer: Retrainer,
    finals: Mapping[Subject, Arrays] | None = None,
) -> None:
    """Add what the later rounds measured to the evidence, unless nothing in it is new.

    `finals` are the groups' own models, which members judge if they keep holdouts.
    """
    roster = coordinator.federation.roster
    known = roster.fingerprints
    with adding_part(coordinator.out) as folder:
        trainings, diverged = _keep_models(coordinator, retrainer, folder)
        left_out = (*retrainer.left_out, *diverged)
        judgements = _judgements(coordinator, evidence, folder, trainings, finals or {})
        earlier = evidence.parts[-1].metadata.left_out if evidence.parts else ()
        if trainings or set(left_out) - set(earlier) or (judgements and judgements.answers):
            metadata = PartMetadata(
                fedtally_version=this_build().fedtally_version,
                source_hash=this_build().source_hash,
                changes=changes_between(evidence.metadata.rules, coordinator.study.rules),
                trainings=tuple(trainings),
                left_out=left_out,
                reused=tuple(filter(retrainer.store.is_reused, trainings)),
                fingerprints={n: known[n] for n in evidence.names if n in known},
                limits={n: roster.limits[n] for n in evidence.names if n in roster.limits},
            )
            scores = validation_scores(
                folder.predictions, len(trainings), evidence, coordinator.study.metric
            )
            folder.save(Part(metadata, scores, judgements))
    retrainer.store.discard_trained()


def _keep_models(
    coordinator: Coordinator, retrainer: Retrainer, folder: PartFolder
) -> tuple[list[CoalitionTraining], list[LeftOut]]:
    """Write each finished model and its predictions, and return those kept and those not."""
    kept: list[CoalitionTraining] = []
    diverged = []
    # In the plan's order, so that nothing depends on which of them were held up.
    finished = [training for training in retrainer.plan if training in retrainer.trained]
    for training in track(finished, "Scoring the retrained coalitions"):
        model = retrainer.store.trained(training)
        if model and coordinator.judged_on == "validation":
            if outputs := run_inference(coordinator.task, model, coordinator.validation_set):
                folder.save_predictions(len(kept), outputs.predictions)
            else:
                model = None
        if model:
            folder.save_model(len(kept), model)
            kept.append(training)
        else:
            diverged.append(LeftOut(training=training, reason="its model diverged"))
    return kept, diverged


def _judgements(
    coordinator: Coordinator,
    evidence: Evidence,
    draft: PartFolder,
    trainings: list[CoalitionTraining],
    finals: Mapping[Subject, Arrays],
) -> Judgements | None:
    """Have members judge the retrained and the final models, and fine-tune their own."""
    if evidence.judgements is None:
        return None
    folders = [*part_folders(coordinator.out), draft]
    by_part = [*(part.metadata.trainings for part in evidence.parts), tuple(trainings)]
    models: dict[Subject, Callable[[], Arrays]] = {
        training.subject: partial(folder.model, row)
        for folder, of_part in zip(folders, by_part, strict=True)
        for row, training in enumerate(of_part)
    }
    models |= {subject: partial(finals.__getitem__, subject) for subject in finals}
    with progress_step("Members judge the trained models"):
        judged = judge_models(coordinator, evidence, models)
        return judged.joined(personalise(coordinator, evidence, finals))
