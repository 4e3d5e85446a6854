"""`fedtally verify` for a run folder: every check, in order. docs/record.md describes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from jinja2 import UndefinedError

from fedtally.common.errors import InputError, NewerFormatError
from fedtally.common.util.build import Build
from fedtally.server.evidence.schema import Evidence
from fedtally.server.results.schema import Report
from fedtally.server.run.checksums import read_checksums
from fedtally.server.run.folder import ROUND_ONES_PAGE, RunFolder
from fedtally.server.verify.evidence import check_evidence
from fedtally.server.verify.files import changed_files
from fedtally.server.verify.pages import check_pages
from fedtally.server.verify.parts import check_parts
from fedtally.server.verify.results import check_plan, check_report, check_settlement
from fedtally.server.verify.signatures import check_signatures
from fedtally.server.verify.writers import Writers, check_writers


@dataclass(frozen=True)
class Verification:
    """The outcome of verifying a run."""

    faults: list[str]
    """What is wrong, each with the file that it is wrong in. Empty if the run verifies."""
    unchecked_text_by: Build | None = None
    """The other fedtally that worded the pages, if only their figures could be checked."""


def verify_run(folder: RunFolder) -> Verification:
    """Check a run's files against their checksums, and its results against their evidence.

    Raises NewerFormatError if the files are unchanged, and this fedtally is too old for them.
    """
    if faults := changed_files(folder):
        return Verification(faults)
    # The rest finds what someone who changed a file, and its checksum too, leaves behind.
    try:
        report = folder.report()
        if faults := _swapped_evidence(folder, report):
            return Verification(faults)
        evidence = folder.evidence.load()
        writers = Writers.of(evidence.metadata, report)
        faults = list(check_writers(writers, evidence.metadata))
        faults += _first_faults(folder, report, evidence, writers)
    except NewerFormatError:
        raise
    except InputError as error:
        return Verification([str(error)])
    if faults and writers.newer:
        faults.insert(0, f"It names {writers.newer}. If that is true, verify with that version.")
    return Verification(faults, writers.unchecked)


def _swapped_evidence(folder: RunFolder, report: Report) -> list[str]:
    checksums = read_checksums(folder.path)  # which the files have just been compared with
    files = {name: sha256 for name, sha256 in checksums.items() if name.startswith("evidence/")}
    swapped = {name for name, _ in files.items() ^ report.evidence.items()}
    return [f"{name}: report.json was made from other evidence." for name in sorted(swapped)]


def _first_faults(
    folder: RunFolder, report: Report, evidence: Evidence, writers: Writers
) -> list[str]:
    """Return the faults of the first check that finds any, since each relies on those before."""
    checks: list[tuple[str, Iterator[str]]] = [
        ("evidence/", check_evidence(folder.evidence, evidence)),
        ("evidence/", check_parts(folder.path, evidence)),
        ("evidence/", check_report(folder, report, evidence, writers)),
        ("report.json", check_plan(folder, report)),
        ("settlement.json", check_settlement(folder, report)),
        ("report.json", check_pages(folder, report, writers)),
        ("earlier/", _check_earlier_reports(folder, report, evidence)),
        ("signature.json", check_signatures(folder, evidence)),
    ]
    for source, check in checks:
        try:
            if faults := list(check):
                return faults
        except (LookupError, UndefinedError, ValueError) as error:
            return [f"{source}: its parts don't fit together ({type(error).__name__})."]
    return []


def _check_earlier_reports(folder: RunFolder, latest: Report, evidence: Evidence) -> Iterator[str]:
    """Check each report that later evidence replaced, against the evidence that it had."""
    kept = folder.earlier()
    if latest.parts and (not kept or kept[0].path.name != "1"):
        yield "earlier/1: round one's report is missing."
    for earlier in kept:
        prefix = f"earlier/{earlier.path.name}/"
        parts = int(earlier.path.name) - 1
        report = earlier.report()
        later = tuple(f"evidence/part-{n}/" for n in range(parts + 1, latest.parts + 1))
        files = {name: sha for name, sha in latest.evidence.items() if not name.startswith(later)}
        if report.evidence != files or report.parts != parts:
            yield f"{prefix}report.json: it was made from other evidence."
            return
        copy, original = earlier.path / ROUND_ONES_PAGE, folder.path / ROUND_ONES_PAGE
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            yield f"{prefix}{ROUND_ONES_PAGE}: it is not a copy of round one's page."
            return
        writers = Writers.of(evidence.metadata, report)
        for check in (
            check_writers(writers, evidence.metadata),
            check_report(earlier, report, replace(evidence, parts=evidence.parts[:parts]), writers),
            check_settlement(earlier, report),
            check_pages(earlier, report, writers),
        ):
            if faults := list(check):
                yield from (prefix + fault for fault in faults)
                return
