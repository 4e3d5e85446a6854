"""The ServerApp: round one, the report, and the later rounds, from wherever the run stopped."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedtally.common.errors import InputError, RunError
from fedtally.common.model.compute import backend_on
from fedtally.common.model.file import model_file
from fedtally.common.model.task import load_task
from fedtally.common.protocol.messages import to_record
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
from fedtally.server.evidence.strategy import Space, SpaceAvg
from fedtally.server.federation.federation import Federation
from fedtally.server.results.schema import Report, Training
from fedtally.server.results.settlement import STALE
from fedtally.server.run.build_report import build_report
from fedtally.server.run.folder import RunFolder
from fedtally.server.training.plan import TrainingGroup, training_groups
from fedtally.server.training.rounds import run_round
from fedtally.server.training.state import RunState
from fedtally.server.valuation.valuations import Valuations

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    run_study(grid, Job.of(context.run_config))


def run_study(grid: Grid, job: Job) -> None:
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
            log.critical("%s", cause := f"{type(error).__name__}: {error}")
            raise RunError(cause) from error


def connect(federation: Federation, job: Job, initial: Arrays | None = None) -> Coordinator:
    study, task, folder = job.study, load_task(job.study), RunFolder(job.out)
    validation = study.validation_set()
    initial = initial or task.initial_weights(study.settings.seed, validation)
    log.info("The study's hash is %s", study.digest)
    federation.wait_for_members()
    if folder.evidence.exists():
        federation.roster.profiles |= folder.evidence.load().metadata.profiles
    else:
        federation.fetch_profiles()
    return Coordinator(study, task, initial, validation, study.test_set(), federation, job.out)


def collect_evidence(coordinator: Coordinator) -> None:
    is_averaged = coordinator.settings.valuation.method == "space-avg"
    strategy = SpaceAvg(coordinator) if is_averaged else Space(coordinator)
    federation, initial = coordinator.federation, to_record(coordinator.initial)
    with _flower_hushed():
        strategy.start(federation.grid, initial, strategy.rounds, federation.timeout)


def round_one(coordinator: Coordinator) -> Report:
    if not (folder := RunFolder(coordinator.out)).evidence.exists():
        collect_evidence(coordinator)
    with progress_step(Stage.VALUES):
        evidence, hashes = folder.evidence.load(), folder.evidence.hashes()
        valuations = Valuations.of(evidence, backend_on(coordinator.task.device))
    with progress_step(Stage.GROUPS):
        report = build_report(evidence, valuations, hashes)
    with progress_step(Stage.REPORT):
        folder.save_coalitions(evidence.prototypes.names, valuations.own.scores)
        folder.publish(report, None)
    log.info("Round one is over. The report is %s", folder.page)
    return report


@contextmanager
def _flower_hushed() -> Iterator[None]:
    """Its rounds are not the study's."""
    flower = logging.getLogger("flwr")
    level = flower.level
    flower.setLevel(logging.WARNING)
    try:
        yield
    finally:
        flower.setLevel(level)


def _later_rounds(coordinator: Coordinator, report: Report) -> None:
    folder, recipe = RunFolder(coordinator.out), coordinator.settings.training
    evidence = folder.evidence.load()
    # A validation set without labels takes those that round one gave it.
    validation = replace(coordinator.validation, labels=evidence.probe.labels)
    coordinator = replace(coordinator, validation=validation)
    teams = training_groups(report, evidence, coordinator.settings)
    start = (
        folder.evidence.extractor("student") if recipe.start == "student" else coordinator.initial
    )
    state = folder.checkpoint() or RunState(0, {team.label: start for team in teams})

    report_progress("Training", state.round, recipe.rounds)
    while state.round < recipe.rounds:
        state = run_round(coordinator, teams, state)
        folder.save_checkpoint(state)
        report_progress("Training", state.round, recipe.rounds)
    publish_training(coordinator, report, state)
    _deliver(coordinator.federation, teams, state)


def publish_training(coordinator: Coordinator, report: Report, state: RunState) -> None:
    folder, settings = RunFolder(coordinator.out), coordinator.settings
    recipe, changes = settings.training, changes_between(report.rules, coordinator.study.rules)
    training = Training(
        weights=recipe.weights,
        selection=recipe.selection,
        groups=recipe.groups,
        start=recipe.start,
        changes=tuple(change for change in changes if change.key.startswith("training.")),
        measured_on="test" if coordinator.test else "validation",
        history=state.history,
        models={
            label: folder.save_model(label, model_file(state.models[label], settings))
            for label in dict.fromkeys(result.group for result in state.history)
        },
    )
    settlement = folder.settlement()
    folder.publish(report.model_copy(update={"training": training}), settlement)
    if settlement and settlement.is_stale_under(recipe.groups):
        log.warning("%s Settle again.", STALE)


def _deliver(federation: Federation, teams: list[TrainingGroup], state: RunState) -> None:
    """Each member gets the model that it helped to train, and no other."""
    kept = federation.ask(federation.delivery(t.names, state.models[t.label]) for t in teams)
    if without := [name for team in teams for name in team.names if name not in kept]:
        log.warning("The model did not reach %s. --resume sends it again.", ", ".join(without))
