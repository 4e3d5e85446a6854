"""Sending a run's curves and shares to TensorBoard or MLflow: docs/ecosystem.md, "Tracking"."""

import logging
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from fedtally.common.errors import InputError
from fedtally.common.util.extras import require_extra
from fedtally.common.util.names import file_stems
from fedtally.server.report.grave_warnings import grave_warnings
from fedtally.server.results.schema import Report

_EXPERIMENT: Final = "fedtally"
_FOLDER_TAG: Final = "fedtally.folder"


class Point(NamedTuple):
    """One value of one curve."""

    key: str
    value: float
    step: int


def points_of(reports: Sequence[Report]) -> Iterator[Point]:
    """Yield the shares of each of a run's reports in turn, and the last one's training curves."""
    last = reports[-1]
    # Both trackers allow few characters in a key, and give a slash a meaning.
    stems = file_stems(member.name for member in last.members)
    for step, report in enumerate(reports):
        for member in report.ranked:
            low, high = member.interval or (None, None)
            values = {"share": member.share, "share-low": low, "share-high": high}
            for kind, value in (values | {"own-gain": member.own_gain}).items():
                if value is not None:
                    yield Point(f"{kind}/{stems[member.name]}", value, step)
    for result in last.training.history if last.training else ():
        for kind, value in {"score": result.score, "loss": result.loss}.items():
            if value is not None:
                yield Point(f"{kind}/{result.group}", value, result.round)
        for name, score in result.own_scores.items():
            yield Point(f"own-score/{result.group}/{stems[name]}", score, result.round)


def to_tensorboard(reports: Sequence[Report], run: Path, folder: Path) -> Path:
    """Write the run's events under `folder`, and return where they are."""
    require_extra("tracking", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    run = run.resolve()
    # Runs of different studies often have the same folder name.
    events = folder / f"{run.name}-{zlib.crc32(bytes(run)):08x}"
    # Purging hides what an earlier call wrote of the same run.
    with SummaryWriter(str(events), purge_step=0) as writer:
        for point in points_of(reports):
            writer.add_scalar(*point)
        if warning := _warning_in(reports[-1]):
            writer.add_text("warning", f"    {warning}", 0)  # as code, which isn't read as Markdown
    return events


def to_mlflow(reports: Sequence[Report], run: Path, folder: Path) -> str:
    """Log the run in the MLflow database in `folder`, and return its tracking URI."""
    require_extra("tracking", "mlflow")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # which it reads when it is imported
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    folder = folder.resolve()
    if "?" in str(folder):
        raise InputError(f"{folder}: MLflow would cut this path off at the '?'. Name another.")
    folder.mkdir(parents=True, exist_ok=True)
    uri = f"sqlite:///{folder / 'mlflow.db'}"
    client = MlflowClient(uri, uri)
    found = client.get_experiment_by_name(_EXPERIMENT)
    artifacts = (folder / "artifacts").as_uri()
    experiment = found.experiment_id if found else client.create_experiment(_EXPERIMENT, artifacts)

    last = reports[-1]
    tags = {
        _FOLDER_TAG: str(run.resolve()),
        "fedtally.study-hash": last.study_hash,
        "fedtally.evidence-hash": last.evidence_hash,
    }
    if warning := _warning_in(last):
        tags["fedtally.warning"] = warning
    for earlier in client.search_runs([experiment]):
        if earlier.data.tags.get(_FOLDER_TAG) == tags[_FOLDER_TAG]:
            client.delete_run(earlier.info.run_id)
    run_id = client.create_run(experiment, tags=tags, run_name=run.resolve().name).info.run_id
    now = round(1000 * time.time())
    rules = {
        key: value for key, value in last.rules.items() if isinstance(value, (str, int, float))
    }
    client.log_batch(
        run_id,
        metrics=[Metric(key, value, now, step) for key, value, step in points_of(reports)],
        params=[Param(key, str(value)) for key, value in rules.items()],
    )
    client.log_artifact(run_id, str(run / "report.html"))
    client.set_terminated(run_id)
    return uri


def _warning_in(report: Report) -> str:
    return " ".join(" ".join(grave_warnings(report)).split())
