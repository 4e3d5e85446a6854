"""Holding a run folder against its checksums, and its results against their evidence."""

import csv
import io
import math
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, Final

import numpy as np
from jinja2 import UndefinedError

from fedtally.common.errors import InputError
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.study.rules import changes_between, used_values
from fedtally.common.tasks.metrics import score_of
from fedtally.common.util.files import hash_of_file
from fedtally.common.util.models import as_json
from fedtally.server.evidence.guessed_labels import guess_labels
from fedtally.server.evidence.schema import Evidence
from fedtally.server.report import tables
from fedtally.server.report.views import render_files
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import settle
from fedtally.server.run.build_report import build_report
from fedtally.server.run.checksums import CHECKSUMS, read_checksums
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.valuations import Valuations

# Two machines' arithmetic differs by far less. The MILP's bound is only as fine as its solver.
_TOLERANCE: Final = 1e-9
_BOUND_TOLERANCE: Final = 1e-5
# How matplotlib lays a chart out depends on its version and the machine's fonts.
_CURVE: Final = re.compile(rb"<svg [^>]*xmlns.*?</svg>", re.DOTALL)


def verify_run(folder: RunFolder) -> list[str]:
    """What is wrong, each with the file that it is wrong in."""
    if faults := changed_files(folder):
        return faults
    try:
        report = folder.report()
        faults = _unfounded_results(folder, report)
    except InputError as error:
        return [str(error)]
    # Another version excuses nothing, since whoever changes a page can change that number too.
    if faults and (writer := report.fedtally_version) != version("fedtally"):
        faults.insert(0, f"report.json: it names fedtally {writer:.40}. Verify with that version.")
    return faults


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


def _unfounded_results(folder: RunFolder, report: Report) -> list[str]:
    """What someone who changed a file, and its checksum too, leaves behind."""
    checksums = read_checksums(folder.path)  # which the files have just been held against
    files = {name: checksums[name] for name in sorted(checksums) if name.startswith("evidence/")}
    if swapped := {name for name, _ in files.items() ^ report.evidence.items()}:
        return [f"{name}: report.json was made from other evidence." for name in sorted(swapped)]
    evidence = folder.evidence.load()
    stages = (
        ("evidence/", _contradictions(folder, evidence)),
        ("evidence/", _recomputation(folder, report, evidence, files)),
        ("report.json", _plan(folder, report)),
        ("settlement.json", _settlement(folder, report)),
        ("report.json", _views(folder, report)),
    )
    for source, stage in stages:  # each relies on those before it
        try:
            if faults := list(stage):
                return faults
        except (LookupError, UndefinedError, ValueError) as error:
            return [f"{source}: its parts don't fit together ({type(error).__name__})."]
    return []


def _contradictions(folder: RunFolder, evidence: Evidence) -> Iterator[str]:
    metadata, probe, predictions = evidence.metadata, evidence.probe, evidence.predictions
    settings = metadata.settings
    # Receipts and --study vouch for the predictions only through this list, row for row.
    teachers = [] if settings.valuation.method == "space-avg" else list(metadata.profiles)
    if not teachers == list(metadata.teacher_hashes) == list(metadata.teacher_accuracy):
        yield "evidence/minutes.json: its teachers are not those of the scored members."
        return
    for name, sha256 in metadata.teacher_hashes.items():
        teacher = folder.evidence.teacher(name, metadata.profiles[name])
        if teacher is None or hash_of_arrays(teacher) != sha256:
            yield f"evidence/minutes.json: {name} is not scored on the teacher that is kept for it."

    right = [] if predictions is None else predictions.argmax(2) == probe.labels
    hits = [score_of(own, probe.labels, settings.valuation.metric) for own in right]
    counts = np.bincount(probe.labels, minlength=len(settings.data.classes))
    for key, stated, true in (
        ("teacher_accuracy", list(metadata.teacher_accuracy.values()), hits),
        ("validation_counts", list(metadata.validation_counts), counts.tolist()),
        ("labelled", metadata.labelled, settings.data.validation_labels),
    ):
        if stated != true:
            yield f"evidence/minutes.json: {key} is not what the rest of the evidence gives."
    if not metadata.labelled:
        guesses = guess_labels(probe.features, probe.prototypes, evidence.examples, predictions)
        if not np.array_equal(guesses, probe.labels):
            yield "evidence/arrays.safetensors: its labels are not what the members' models guess."


def _recomputation(
    folder: RunFolder, report: Report, evidence: Evidence, files: dict[str, str]
) -> Iterator[str]:
    valuations = Valuations.of(evidence)
    recomputed = build_report(evidence, valuations, files)
    ours, theirs = (
        r.model_dump(exclude={"fedtally_version", "training"}) for r in (recomputed, report)
    )
    for key, stated, true in _differences(theirs, ours):
        yield f"report.json: {key} is {stated!r:.80}, and the evidence gives {true!r:.80}."
        return
    if len(names := evidence.prototypes.names) <= tables.MAX_MEMBERS_IN_COALITIONS:
        yield from _coalitions(folder, tables.coalitions(names, valuations.own.scores))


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
        header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig")))
        return header, np.array(rows, np.float64)

    try:
        (header, scores), (true_header, true_scores) = map(
            parsed, ((folder.path / "coalitions.csv").read_bytes(), recomputed)
        )
        is_same = header == true_header and np.allclose(scores, true_scores, 0, _TOLERANCE)
    except (OSError, ValueError, csv.Error):
        is_same = False
    if not is_same:
        yield "coalitions.csv: the evidence gives other scores."


def _plan(folder: RunFolder, report: Report) -> Iterator[str]:
    """Only training may depart from round one's rules, and who trains decides who pays."""
    if not (folder.path / "run.json").is_file():
        yield "run.json: it is missing."
        return
    manifest = folder.manifest()
    for change in changes_between(manifest.settings.agreed(), report.rules):
        if not change.key.startswith("training."):
            yield f"run.json: its {change.key} is not the evidence's."
    if sorted(manifest.members) != [member.name for member in report.members]:
        yield "run.json: its members are not the evidence's."
    if training := report.training:
        declared = report.rules | used_values(training.changes)
        for key in ("groups", "selection", "start", "weights"):
            if getattr(training, key) != declared[f"training.{key}"]:
                yield f"report.json: training.{key} departs from the rules without saying so."
        for name in sorted(set(training.models.values()) - folder.results()):
            yield f"{name}: it is missing."


def _settlement(folder: RunFolder, report: Report) -> Iterator[str]:
    if not (stated := folder.settlement()):
        return
    # It may have been made before training was given other groups.
    plan = stated.plan if stated.plan == report.settings.training.groups else report.plan
    try:
        is_same = as_json(settle(report, stated.pool, stated.cost, plan)) == as_json(stated)
    except InputError:
        is_same = False
    if not is_same:
        yield "settlement.json: it is not what report.json and the settlement rules give."


def _views(folder: RunFolder, report: Report) -> Iterator[str]:
    views = render_files(report, folder.settlement())
    for name, content in views.items():
        if not (path := folder.path / name).is_file():
            yield f"{name}: it is missing."
            continue
        stated = path.read_bytes()
        if path == folder.page:
            stated, content = (_CURVE.sub(b"<svg/>", page) for page in (stated, content))
        elif name == "history.csv" and stated != content and stated.startswith(content):
            state = folder.checkpoint()  # further rounds were begun, and have not finished
            content = tables.history(state.history) if state else content
        if stated != content:
            yield f"{name}: it is not what report.json and the settlement give."
    for name in sorted(folder.results().difference(views)):
        if name.startswith(("statements/", "settlement.")):
            yield f"{name}: nothing in report.json accounts for it."
