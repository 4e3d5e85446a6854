"""Setting a run up: checking its inputs, and locking and preparing its folder."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedtally.common.data.examples import Data, Examples
from fedtally.common.data.loading import DataCheck
from fedtally.common.data.overlap.schema import Overlap
from fedtally.common.data.record_comparison import compare_sites
from fedtally.common.errors import InputError
from fedtally.common.model.task import load_task
from fedtally.common.privacy.turned_off import check_settings
from fedtally.common.protocol.requests import Train
from fedtally.common.study.job import Job
from fedtally.common.study.owners import check_owners
from fedtally.common.study.study import Study
from fedtally.common.util.build import this_build
from fedtally.common.util.progress import log, track
from fedtally.server.evidence.earlier_run import has_copy
from fedtally.server.evidence.remedy import RESTORE
from fedtally.server.federation.signature_store import SignatureStore
from fedtally.server.results.title import Title
from fedtally.server.run.data_notes import log_notes
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.manifest import Manifest, data_of
from fedtally.server.run.reusing import check_source, copy_from
from fedtally.server.run.study_checks import check_study
from fedtally.server.valuation.retraining.budget import check_budget

SiteChecker = Callable[[Study, str, Data], DataCheck]
"""From the study, a member's name and its data to the check of that data."""


@dataclass(frozen=True)
class RunOptions:
    """The options that every command which runs a study takes."""

    out: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)
    report_only: bool = False
    resume: bool = False
    source: Path | None = None
    """The earlier run whose work to reuse."""


@contextmanager
def open_job(
    agreed: Path | Study,
    members: Sequence[str],
    options: RunOptions,
    sites: Mapping[str, Data] | None = None,
    admit: Callable[[Job], None] = lambda _: None,
    check_site: SiteChecker = lambda study, _, data: study.check(data),
) -> Iterator[Job]:
    """Check a run's inputs, lock its folder, and yield its job.

    Without `sites`, the members are deployed. `admit` may refuse the job while the folder is still
    fit for another try. `check_site` reads each site, and may keep what it read.
    """
    folder = RunFolder(options.out)
    overrides = dict(options.overrides)
    earlier = folder.manifest() if options.resume else None
    if earlier:
        overrides = earlier.overrides | overrides
        if not sites:  # one revoked since is absent, and one added since joins the next run
            members = earlier.members
    else:
        _require_no_run(folder)
    # Once a run has its copy or its evidence, it needs the earlier run no more.
    source = None if folder.evidence.exists() or has_copy(folder.path) else options.source
    if source:
        check_source(source, options.out)
    study = _overridden(agreed, overrides)
    if (quorum := study.settings.federation.quorum) > len(members):
        raise InputError(f"federation.quorum is {quorum}, with {len(members)} members. Lower it.")
    check_settings(study.settings)
    check_owners(study.settings.owners, members)
    check_budget(study.settings, len(members))
    known = earlier.digests if earlier else {}
    # First, since the model may take long to build.
    checks = _check_sites(study, sites or {}, known, check_site)
    site_digests = {data_of(name): check.digest for name, check in checks.items()}
    manifest = Manifest(
        fedtally_version=this_build().fedtally_version,
        source_hash=this_build().source_hash,
        settings=study.settings,
        overrides=overrides,
        members=tuple(members),
        digests=check_study(study, _stand_in(study, sites or {}), known) | site_digests,
        title=earlier.title if earlier else _title_today(study),
    )
    load_task(study)  # which chooses the device, before anything else can start a GPU
    job = Job(
        study=study,
        members=manifest.members,
        out=options.out.resolve(),
        report_only=options.report_only,
        sites=dict(sites or {}),
        overlaps=_overlaps(study, checks),
    )
    del checks  # or every site's data would stay in memory for the whole run
    folder.create()
    with folder.locked():
        admit(job)
        if earlier:
            _prepare_to_resume(job, manifest, earlier)
        else:
            _require_no_run(folder)  # again: checking the inputs took a while
        folder.save_manifest(manifest)
        if source:
            copy_from(source, job)
        yield job


def _title_today(study: Study) -> Title:
    return Title(name=study.settings.name, began=datetime.now(UTC).date())


def _overridden(agreed: Path | Study, overrides: Mapping[str, Any]) -> Study:
    if isinstance(agreed, Path):
        return Study.load(agreed, overrides)
    if agreed.in_memory_inputs:
        return agreed
    return Study.load(agreed.folder, overrides, agreed.validation_digest)


def _stand_in(study: Study, sites: Mapping[str, Data]) -> Examples | None:
    """Return a simulated site's examples to try the model on, if there is no validation set."""
    if study.has_validation or not sites:
        return None
    return study.read_site(next(iter(sites.values()))).passed()


def _check_sites(
    study: Study, sites: Mapping[str, Data], known: Mapping[str, str], check_site: SiteChecker
) -> dict[str, DataCheck]:
    """Check every simulated site's data, and return what was read of each."""
    if not sites:
        return {}
    checks = {}
    faults = []
    for name, data in track(sites.items(), "Checking the sites"):
        checks[name] = data_check = check_site(study, name, data)
        if data_check.faults:
            faults.append(str(InputError(*data_check.faults)))
            if data_check.draft and isinstance(data, Path):
                faults.append(f"{data}: `fedtally check` drafts a map of its names to the study's.")
    unchanged = [name for name, each in checks.items() if each.digest == known.get(data_of(name))]
    log_notes(checks, unchanged)
    if faults:
        study.require_readable_validation_set()
        raise InputError("\n".join(faults))
    return checks


def _overlaps(study: Study, checks: Mapping[str, DataCheck]) -> tuple[Overlap, ...]:
    """Compare the simulated sites' records with all others, and warn of any that count twice."""
    if not checks or study.settings.privacy.epsilon is not None:
        return ()
    validation = study.validation_set() if study.has_validation else None
    found = compare_sites(checks, validation, study.test_set())
    for note in found.notes:
        log.warning("%s", note)
    return tuple(found.overlaps)


def _require_no_run(folder: RunFolder) -> None:
    if folder.holds_a_run():
        raise InputError(
            f"{folder.path}: this folder already holds a run. Continue it with --resume, or choose "
            "another. There, --from can reuse this one's work."
        )


def _require_intact_evidence(folder: RunFolder) -> None:
    """Refuse to resume if the evidence has changed, since the later rounds depend on it."""
    hashes = folder.evidence.hashes()
    for name, sha256 in folder.report().evidence.items():
        if hashes.get(name) != sha256:
            raise InputError(
                f"{folder.path / name}: this is missing, damaged or altered. {RESTORE}"
            )


def _prepare_to_resume(job: Job, manifest: Manifest, earlier: Manifest) -> None:
    """Refuse to resume if the run has changed or is damaged, unless it can simply start over."""
    folder = RunFolder(job.out)
    if folder.has_report():
        _require_intact_evidence(folder)
    if folder.evidence.exists():
        earlier = earlier.as_scored(manifest, folder.evidence.metadata().fingerprints)
    else:
        _discard_teachers_of_another_study(job)
    checkpoint = folder.checkpoint()
    changes = list(
        manifest.changes_since(earlier, folder.evidence.exists(), checkpoint is not None)
    )
    if checkpoint and checkpoint.state.round > manifest.settings.training.rounds:
        changes.append(f"training.rounds is below the {checkpoint.state.round} already trained")
    if changes and not folder.evidence.exists():  # there is no result yet, so round one starts over
        log.warning("Round one starts again, because %s.", "; ".join(changes))
        unaffected = manifest.unaffected_since(earlier)
        folder.evidence.discard_teachers(but=unaffected)
        if earlier.settings.privacy.epsilon is not None:
            # Simulated members get their whole budget back, as they would in a new folder.
            for name in job.sites.keys() - set(unaffected):
                shutil.rmtree(job.out / "members" / job.stems[name], ignore_errors=True)
    elif changes:
        raise InputError(
            f"{folder.path}: can't resume, because {'; '.join(changes)}. Undo that, or start a new "
            f"run in another folder with --from {folder.path}, which reuses all the work that it "
            "can."
        )


def _discard_teachers_of_another_study(job: Job) -> None:
    """Drop the teachers that were last signed for another study, since `verify` would refuse them.

    The settings in force are no guide: a new study may have adopted what `--set` gave.
    """
    store = SignatureStore(job.out)

    def is_of_this_study(name: str) -> bool:
        claims = (each.claim for each in store.read(name))
        hashes = [claim.study_hash for claim in claims if claim.message_type == Train.message_type]
        return not hashes or hashes[-1] == job.study.digest

    kept = list(filter(is_of_this_study, job.members))
    if len(kept) < len(job.members):
        RunFolder(job.out).evidence.discard_teachers(but=kept)
