"""From the evidence in a run's folder to the report on it."""

from dataclasses import replace

from fedtally.common.model.compute import backend_on
from fedtally.common.util.progress import progress_step
from fedtally.server.context import Coordinator
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.stages import Stage
from fedtally.server.results.schema import Report
from fedtally.server.run.build_report import build_report
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.valuations import Valuations


def load_evidence(coordinator: Coordinator) -> Evidence:
    """Read all of the run's evidence, with the study's metric at hand."""
    return replace(RunFolder(coordinator.out).evidence.load(), own_metric=coordinator.study.metric)


def report_on_evidence(coordinator: Coordinator) -> Report:
    """Compute the report on all the evidence so far, and write coalitions.csv."""
    folder = RunFolder(coordinator.out)
    with progress_step(Stage.VALUES):
        evidence = load_evidence(coordinator)
        valuations = Valuations.of(evidence, backend_on(coordinator.task.device))
    with progress_step(Stage.GROUPS):
        report = build_report(evidence, valuations, files={})
        folder.save_coalitions(evidence.names, valuations.paid.scores)
    # Only now has the study's own metric answered everything, and the evidence is whole.
    folder.evidence.save_own_scores(evidence)
    return report.model_copy(update={"evidence": folder.evidence.hashes()})
