"""Simulating a study on one machine: check every input, then hand the job to a runtime."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from fedtally.common.datasets.reader import read_examples
from fedtally.common.errors import InputError, RunError
from fedtally.common.job import Job
from fedtally.common.progress import track
from fedtally.common.study import TASK_FILE, Study
from fedtally.common.task import load_task
from fedtally.server.manifest import Manifest
from fedtally.server.report.model import Report
from fedtally.server.store import RunFolder

Runtime = Literal["flower", "inline"]


def simulate(
    study: Path,
    sites: Mapping[str, Path],
    out: Path,
    *,
    runtime: Runtime = "flower",
    overrides: Mapping[str, Any] | None = None,
    report_only: bool = False,
    resume: bool = False,
) -> Report:
    with opened_job(study, sites, out, overrides or {}, report_only, resume) as job:
        try:
            if runtime == "inline":
                from fedtally.deploy.inline import run_inline

                run_inline(job)
            else:
                from fedtally.deploy.engine import run_on_engine

                run_on_engine(job)
        except (InputError, RunError):
            raise
        except Exception as error:  # the ServerApp has logged the traceback
            raise RunError(f"{type(error).__name__}: {error}") from error
    return RunFolder(out).report()


@contextmanager
def opened_job(
    study_folder: Path,
    sites: Mapping[str, Path],
    out: Path,
    overrides: Mapping[str, Any],
    report_only: bool,
    resume: bool,
) -> Iterator[Job]:
    """A job whose inputs are sound, with its run folder locked. Bad input leaves nothing behind."""
    folder = RunFolder(out)
    earlier = folder.manifest() if resume else None
    if earlier:
        overrides = earlier.overrides | dict(overrides)
    else:
        _require_no_run(folder)
    study = Study.load(study_folder, overrides)
    manifest = Manifest(
        settings=study.settings,
        overrides=dict(overrides),
        members=tuple(sites),
        digests=_check_inputs(study, sites),
    )
    with folder.locked():
        if earlier:
            _require_same_run(folder, manifest, earlier)
        else:
            _require_no_run(folder)  # again: checking the inputs took a while
        folder.save_manifest(manifest)
        yield Job(study=study, sites=dict(sites), out=out.resolve(), report_only=report_only)


def _check_inputs(study: Study, sites: Mapping[str, Path]) -> dict[str, str]:
    """Read everything once, and return a hash of each input. All the faulty sites are named."""
    if (quorum := study.settings.federation.quorum) > len(sites):
        raise InputError(f"federation.quorum is {quorum}, with only {len(sites)} sites. Lower it.")
    load_task(study)
    digests = {TASK_FILE: study.task_digest, "the validation set": study.validation_set().digest()}
    if test := study.test_set():
        digests["the test set"] = test.digest()
    faults = []
    for name, path in track(sites.items(), "Checking the sites"):
        try:
            digests[f"the data of {name}"] = read_examples(
                path, study.settings.data, "train"
            ).digest()
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return digests


def _require_no_run(folder: RunFolder) -> None:
    if folder.holds_a_run():
        raise InputError(
            f"{folder.path}: this folder already holds a run. Choose another, or continue it with "
            "--resume."
        )


def _require_same_run(folder: RunFolder, manifest: Manifest, earlier: Manifest) -> None:
    state = folder.checkpoint()
    changes = list(manifest.changes_since(earlier, training_began=state is not None))
    if state and state.round > manifest.settings.training.rounds:
        changes.append(f"training.rounds is below the {state.round} already trained")
    if changes:
        raise InputError(
            f"{folder.path}: can't resume, because {'; '.join(changes)}. Undo that, or start a new "
            "run in another folder."
        )
