"""The ServerApp: round one, the report, and the later rounds, from wherever the run stopped."""

import math
from dataclasses import replace
from typing import Final

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedtally.common.errors import InputError, RunError
from fedtally.common.model.compute import backend_on
from fedtally.common.model.file import model_file
from fedtally.common.model.inference import evaluate
from fedtally.common.model.task import load_task
from fedtally.common.study.job import Job
from fedtally.common.study.rules import changes_between
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.progress import (
    EventWriter,
    log,
    logging_to,
    progress_step,
    report_progress,
)
from fedtally.server.context import Coordinator
from fedtally.server.evidence.stages import Stage
from fedtally.server.evidence.store import RESTORE
from fedtally.server.evidence.strategy import collect_evidence
from fedtally.server.federation.federation import Federation
from fedtally.server.results.schema import Report, Training
from fedtally.server.results.settlement import STALE
from fedtally.server.run.build_report import build_report
from fedtally.server.run.checkpoints import Checkpoint
from fedtally.server.run.folder import RunFolder
from fedtally.server.training.curves import final_curves
from fedtally.server.training.plan import TrainingGroup, training_groups
from fedtally.server.training.rounds import run_round
from fedtally.server.training.state import RunState
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.valuations import Valuations

# One model's loss differs by less than this fraction between two machines.
_LOSS_TOLERANCE: Final = 2e-3

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the job that Flower's run config points to."""
    run_study(grid, Job.of(context.run_config))


def run_study(grid: Grid, job: Job) -> None:
    """Run a study over a grid, from wherever its run folder says that it stopped."""
    folder = RunFolder(job.out)
    with logging_to(EventWriter(folder.events)):
        try:
            coordinator = connect(Federation(grid, job), job)
            report = folder.report() if folder.has_report() else round_one(coordinator)
            if not job.report_only:
                _later_rounds(coordinator, report)
        except (InputError, RunError) as error:
            log.critical("%s", error)
            raise
        except Exception as error:
            log.exception("The coordinator stopped")
            cause = f"{type(error).__name__}: {error}"
            log.critical("%s", cause)
            raise RunError(cause) from error


def connect(federation: Federation, job: Job, initial: Arrays | None = None) -> Coordinator:
    """Wait for the members, learn what each holds, and return the coordinator of the run."""
    study = job.study
    task = load_task(job.study)
    folder = RunFolder(job.out)
    validation = study.validation_set()
    initial = initial or task.initial_weights(study.settings.seed, validation)
    log.info("The study's hash is %s", study.digest)
    federation.wait_for_members()
    if folder.evidence.exists():
        federation.roster.profiles |= folder.evidence.load().metadata.profiles
    else:
        federation.fetch_profiles()
    return Coordinator(study, task, initial, validation, study.test_set(), federation, job.out)


def round_one(coordinator: Coordinator) -> Report:
    """Collect the evidence unless it is there, and then compute and write the report."""
    folder = RunFolder(coordinator.out)
    if not folder.evidence.exists():
        collect_evidence(coordinator, method_of(coordinator.settings).evidence)
    with progress_step(Stage.VALUES):
        evidence = replace(folder.evidence.load(), own_metric=coordinator.study.metric)
        valuations = Valuations.of(evidence, backend_on(coordinator.task.device))
    with progress_step(Stage.GROUPS):
        report = build_report(evidence, valuations, files={})
    with progress_step(Stage.REPORT):
        folder.save_coalitions(evidence.names, valuations.paid.scores)
        # Only now has the study's own metric answered everything, and the evidence is whole.
        folder.evidence.save_own_scores(evidence)
        report = report.model_copy(update={"evidence": folder.evidence.hashes()})
        folder.publish(report, None)
    log.info("Round one is over. The report is %s", folder.page)
    return report


def _later_rounds(coordinator: Coordinator, report: Report) -> None:
    """Train the groups' models, and publish and deliver them."""
    folder = RunFolder(coordinator.out)
    recipe = coordinator.settings.training
    evidence = replace(folder.evidence.load(), own_metric=coordinator.study.metric)
    if not coordinator.validation.labelled:  # it takes the labels that round one gave it
        validation = replace(coordinator.validation, labels=evidence.targets)
        coordinator = replace(coordinator, validation=validation)
    groups = training_groups(report, evidence, coordinator.settings)
    state = _starting_state(coordinator, folder, groups)

    report_progress("Training", state.round, recipe.rounds)
    while state.round < recipe.rounds:
        state = run_round(coordinator, groups, state)
        folder.save_checkpoint(state)
        report_progress("Training", state.round, recipe.rounds)
    publish_training(coordinator, report, state)
    _deliver(coordinator.federation, groups, state)


def _starting_state(
    coordinator: Coordinator, folder: RunFolder, groups: list[TrainingGroup]
) -> RunState:
    """Return the latest checkpoint's state, or else the state before the first later round."""
    if checkpoint := folder.checkpoint():
        if not checkpoint.has_checksum:
            _require_recorded_loss(coordinator, checkpoint)
        return checkpoint.state
    start = coordinator.initial
    if coordinator.settings.training.start == "student":
        start = folder.evidence.extractor("student")
    return RunState(0, {group.label: start for group in groups})


def _require_recorded_loss(coordinator: Coordinator, checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint whose models no longer give the loss that its history records."""
    state = checkpoint.state
    eval_set = coordinator.test or coordinator.validation
    for result in state.history:
        if result.round == state.round:
            model = state.models[result.group]
            loss = evaluate(coordinator.task, model, eval_set, coordinator.study.metric).loss
            if not math.isclose(loss, result.loss, rel_tol=_LOSS_TOLERANCE, abs_tol=1e-6):
                raise InputError(f"{checkpoint.path}: its model is damaged or altered. {RESTORE}")


def publish_training(coordinator: Coordinator, report: Report, state: RunState) -> None:
    """Write the trained models, and add their history and their curves to the report."""
    folder = RunFolder(coordinator.out)
    settings = coordinator.settings
    recipe = settings.training
    changes = changes_between(report.rules, coordinator.study.rules)
    models = {result.group: state.models[result.group] for result in state.history}
    training = Training(
        weights=recipe.weights,
        selection=recipe.selection,
        groups=recipe.groups,
        start=recipe.start,
        changes=tuple(change for change in changes if change.key.startswith("training.")),
        measured_on="test" if coordinator.test else "validation",
        history=state.history,
        models={
            label: folder.save_model(label, model_file(model, settings))
            for label, model in models.items()
        },
        curves=final_curves(coordinator, models),
    )
    settlement = folder.settlement()
    folder.publish(report.model_copy(update={"training": training}), settlement)
    if settlement and settlement.is_stale_under(recipe.groups):
        log.warning("%s Settle again.", STALE)


def _deliver(federation: Federation, groups: list[TrainingGroup], state: RunState) -> None:
    """Send each member the model that it helped to train, and no other."""
    delivered = federation.ask(
        federation.delivery_request(g.names, state.models[g.label]) for g in groups
    )
    if missed := [name for group in groups for name in group.names if name not in delivered]:
        log.warning("The model did not reach %s. --resume sends it again.", ", ".join(missed))
