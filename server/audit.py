"""Holding a run folder against its checksums, and its results against their evidence."""

import csv
import math
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, Final

import numpy as np

from fedtally.common.errors import InputError
from fedtally.common.files import hash_of_file
from fedtally.common.receipts import hash_of_arrays
from fedtally.server.appraisal import Appraisal
from fedtally.server.assess import assess
from fedtally.server.checksums import CHECKSUMS, read_checksums
from fedtally.server.report import tables
from fedtally.server.report.model import Report
from fedtally.server.report.settlement import settle
from fedtally.server.report.views import views_of
from fedtally.server.store import RunFolder

# Two machines' arithmetic differs by far less. The MILP's bound is only as fine as its solver.
_TOLERANCE: Final = 1e-9
_BOUND_TOLERANCE: Final = 1e-5
# How matplotlib lays a chart out depends on its version and the machine's fonts.
_CURVE: Final = re.compile(rb"<svg [^>]*xmlns.*?</svg>", re.DOTALL)


def audit(folder: RunFolder) -> list[str]:
    """What is wrong, each with the file that it is wrong in."""
    try:
        return changed_files(folder) or list(_unfounded_results(folder))
    except InputError as error:
        return [str(error)]


def was_written_by_this_version(report: Report) -> bool:
    """Otherwise its pages may be laid out differently, and only their checksums are checked."""
    return report.fedtally_version == version("fedtally")


def changed_files(folder: RunFolder, only: tuple[str, ...] = ("",)) -> list[str]:
    """Among those whose names start with one of `only`."""
    if not (checksums := read_checksums(folder.path)):
        return [f"{CHECKSUMS}: it is missing or empty."]
    present, faults = folder.results(), []
    for name in sorted(name for name in {*checksums, *present} if name.startswith(only)):
        if name not in present:
            faults.append(f"{name}: it is missing, and {CHECKSUMS} lists it.")
        elif name not in checksums:
            faults.append(f"{name}: it was added, or its line was taken out of {CHECKSUMS}.")
        elif hash_of_file(folder.path / name) != checksums[name]:
            faults.append(f"{name}: it was changed, or its line in {CHECKSUMS} was.")
    return faults


def _unfounded_results(folder: RunFolder) -> Iterator[str]:
    """What someone who changed a file, and its checksum too, leaves behind."""
    report, files = folder.report(), folder.evidence_hashes()
    if swapped := {name for name, _ in files.items() ^ report.evidence.items()}:
        yield from (
            f"{name}: report.json was made from other evidence." for name in sorted(swapped)
        )
        return

    evidence = folder.evidence()
    for name, sha256 in evidence.minutes.teacher_hashes.items():
        teacher = folder.teacher(name, evidence.minutes.profiles[name])
        if teacher is None or hash_of_arrays(teacher) != sha256:
            yield f"evidence/minutes.json: {name} is not scored on the teacher that is kept for it."

    appraisal = Appraisal.of(evidence)
    recomputed = assess(evidence, appraisal, files)
    ours, theirs = (
        r.model_dump(exclude={"fedtally_version", "training"}) for r in (recomputed, report)
    )
    for key, stated, true in _differences(theirs, ours):
        yield f"report.json: {key} is {stated!r:.80}, and the evidence gives {true!r:.80}."
        return
    if len(names := evidence.prototypes.names) <= tables.MAX_MEMBERS_IN_COALITIONS:
        yield from _coalitions(folder, tables.coalitions(names, appraisal.scores))
    yield from _views(folder, report)


def _differences(stated: Any, true: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(true, dict) and isinstance(stated, dict) and stated.keys() == true.keys():
        for name in true:
            yield from _differences(stated[name], true[name], f"{key}.{name}".lstrip("."))
    elif isinstance(true, tuple) and isinstance(stated, tuple) and len(stated) == len(true):
        for place, pair in enumerate(zip(stated, true, strict=True)):
            yield from _differences(pair[0], pair[1], f"{key}[{place}]")
    elif isinstance(true, float) and isinstance(stated, float):
        tolerance = _BOUND_TOLERANCE if key.endswith("optimum.bound") else _TOLERANCE
        if not math.isclose(stated, true, rel_tol=tolerance, abs_tol=tolerance):
            yield key, stated, true
    elif stated != true:
        yield key, stated, true


def _coalitions(folder: RunFolder, recomputed: bytes) -> Iterator[str]:
    def parsed(content: bytes) -> tuple[list[str], Any]:
        header, *rows = csv.reader(content.decode("utf-8-sig").split("\r\n")[:-1])
        return header, np.array(rows, np.float64)

    try:
        (header, scores), (true_header, true_scores) = map(
            parsed, ((folder.path / "coalitions.csv").read_bytes(), recomputed)
        )
        is_same = header == true_header and np.allclose(scores, true_scores, 0, _TOLERANCE)
    except (OSError, ValueError):
        is_same = False
    if not is_same:
        yield "coalitions.csv: the evidence gives other scores."


def _views(folder: RunFolder, report: Report) -> Iterator[str]:
    if settlement := folder.settlement():
        plans = (report.plan, report.settings.training.groups)
        plan = settlement.plan if settlement.plan in plans else report.plan
        settlement = settle(report, settlement.pool, settlement.cost, plan)
    views = views_of(report, settlement)
    for name, content in views.items():
        path = folder.path / name
        if not path.is_file():
            yield f"{name}: it is missing."
        elif not was_written_by_this_version(report) and not name.startswith("settlement."):
            continue
        elif _CURVE.sub(b"", path.read_bytes()) != _CURVE.sub(b"", content):
            yield f"{name}: it is not what report.json and the settlement rules give."
    for name in folder.results().difference(views):
        if name.startswith(("statements/", "settlement.")):
            yield f"{name}: nothing in report.json accounts for it."
