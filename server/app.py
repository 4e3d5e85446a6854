"""The ServerApp: round one, the report, and the later rounds, from wherever the run stopped."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedtally.common.arrays import Arrays
from fedtally.common.compute import backend_on
from fedtally.common.errors import InputError, RunError
from fedtally.common.job import Job
from fedtally.common.model_file import model_file
from fedtally.common.progress import EventWriter, advance, during, listening, log
from fedtally.common.protocol import to_record
from fedtally.common.rules import changes_between
from fedtally.common.task import load_task
from fedtally.server.appraisal import Appraisal
from fedtally.server.assess import assess
from fedtally.server.coordinator import Coordinator
from fedtally.server.federation import Federation
from fedtally.server.planning.plan import Team, teams_of
from fedtally.server.report.model import Report, Training
from fedtally.server.report.settlement import STALE
from fedtally.server.rounds import play_round
from fedtally.server.stages import Stage
from fedtally.server.state import RunState
from fedtally.server.store import RunFolder
from fedtally.server.strategy import Space, SpaceAvg

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    conduct(grid, Job.of(context.run_config))


def conduct(grid: Grid, job: Job) -> None:
    folder = RunFolder(job.out)
    with listening(EventWriter(folder.events)):
        try:
            coordinator = convene(Federation(grid, job), job)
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


def convene(federation: Federation, job: Job, initial: Arrays | None = None) -> Coordinator:
    study, task, folder = job.study, load_task(job.study), RunFolder(job.out)
    validation = study.validation_set()
    initial = initial or task.initial_weights(study.settings.seed, validation)
    log.info("The study's hash is %s", study.digest)
    federation.wait_for_members()
    if folder.has_evidence():
        federation.roster.profiles |= folder.evidence().minutes.profiles
    else:
        federation.greet()
    return Coordinator(study, task, initial, validation, study.test_set(), federation, folder)


def collect_evidence(coordinator: Coordinator) -> None:
    is_averaged = coordinator.settings.valuation.method == "space-avg"
    strategy = SpaceAvg(coordinator) if is_averaged else Space(coordinator)
    federation, initial = coordinator.federation, to_record(coordinator.initial)
    with _flower_hushed():
        strategy.start(federation.grid, initial, strategy.rounds, federation.timeout)


def round_one(coordinator: Coordinator) -> Report:
    if not (folder := coordinator.folder).has_evidence():
        collect_evidence(coordinator)
    with during(Stage.VALUES):
        evidence, hashes = folder.evidence(), folder.evidence_hashes()
        appraisal = Appraisal.of(evidence, backend_on(coordinator.task.device))
    with during(Stage.GROUPS):
        report = assess(evidence, appraisal, hashes)
    with during(Stage.REPORT):
        folder.save_coalitions(evidence.prototypes.names, appraisal.scores)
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
    folder, recipe = coordinator.folder, coordinator.settings.training
    evidence = folder.evidence()
    # A validation set without labels takes those that round one gave it.
    validation = replace(coordinator.validation, labels=evidence.probe.labels)
    coordinator = replace(coordinator, validation=validation)
    teams = teams_of(report, evidence, coordinator.settings)
    start = folder.extractor("student") if recipe.start == "student" else coordinator.initial
    state = folder.checkpoint() or RunState(0, {team.label: start for team in teams})

    advance("Training", state.round, recipe.rounds)
    while state.round < recipe.rounds:
        state = play_round(coordinator, teams, state)
        folder.save_checkpoint(state)
        advance("Training", state.round, recipe.rounds)
    publish_training(coordinator, report, state)
    _deliver(coordinator.federation, teams, state)


def publish_training(coordinator: Coordinator, report: Report, state: RunState) -> None:
    folder, settings = coordinator.folder, coordinator.settings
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


def _deliver(federation: Federation, teams: list[Team], state: RunState) -> None:
    """Each member gets the model that it helped to train, and no other."""
    kept = federation.ask(federation.delivery(t.names, state.models[t.label]) for t in teams)
    if without := [name for team in teams for name in team.names if name not in kept]:
        log.warning("The model did not reach %s. --resume sends it again.", ", ".join(without))
