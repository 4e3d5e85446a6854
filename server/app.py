"""The ServerApp: round one, the report, and the later rounds, from wherever the run stopped."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedtally.common.errors import InputError, RunError
from fedtally.common.model.compute import cpu_threads
from fedtally.common.model.task import load_task
from fedtally.common.study.job import Job
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.progress import (
    EventWriter,
    log,
    logging_to,
    progress_step,
)
from fedtally.server.context import Coordinator
from fedtally.server.evidence.stages import Stage
from fedtally.server.evidence.strategy import collect_evidence
from fedtally.server.federation.federation import Federation
from fedtally.server.results.schema import Report
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.later_rounds import run_later_rounds
from fedtally.server.run.rejoining import rejoin, way_on
from fedtally.server.run.reporting import report_on_evidence
from fedtally.server.run.reusing import take_trainings
from fedtally.server.valuation.registry import method_of

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the job that Flower's run config points to."""
    run_study(grid, Job.of(context.run_config))


def run_study(grid: Grid, job: Job) -> None:
    """Run a study over a grid, from wherever its run folder says that it stopped."""
    folder = RunFolder(job.out)
    with logging_to(EventWriter(folder.events)), cpu_threads(None):
        try:
            coordinator = connect(Federation(grid, job), job)
            if not folder.has_report():
                round_one(coordinator)
            if not job.report_only:
                coordinator.federation.roster.way_on = way_on(job.out)
                run_later_rounds(coordinator)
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
    validation = study.validation_set() if study.has_validation else None
    initial = initial or task.initial_weights(study.settings.seed, validation)
    log.info("The study's hash is %s", study.digest)
    federation.wait_for_members()
    if folder.evidence.exists():
        rejoin(federation, folder.evidence.load(), job.out, will_train=not job.report_only)
    else:
        federation.fetch_profiles()
    key = job.signers.coordinator if job.signers else None
    test = study.test_set()
    return Coordinator(
        study, task, initial, validation, test, federation, job.out, key, job.overlaps
    )


def round_one(coordinator: Coordinator) -> Report:
    """Collect the evidence unless it is there, and then compute and write the report."""
    folder = RunFolder(coordinator.out)
    if not folder.evidence.exists():
        collect_evidence(coordinator, method_of(coordinator.settings).evidence)
    take_trainings(coordinator)
    report = report_on_evidence(coordinator)
    with progress_step(Stage.REPORT):
        folder.publish(report, None, coordinator.key)
    log.info("Round one is over. The report is %s", folder.page)
    return report
