"""Round one's results, stored so that tests of reports, findings and money need no training.

Only what training made is stored. Each report and page is built from it by today's code.
`python -m tests.support.stored` makes the stored files again, and README.md lists them.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.run.build_report import build_report
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.valuations import Valuations
from tests.support.consortium import Run
from tests.support.stored.scenarios import WHOLE_RUNS

EVIDENCE_DIR = Path(__file__).parent / "evidence"
RUNS_DIR = Path(__file__).parent / "runs"
TRUTH_DIR = Path(__file__).parent / "truth"


def load_evidence(folder, settings=None):
    """Return a folder's evidence, as if its study had agreed to the latest of every formula.

    `settings` are dotted keys, as for `--set`. Give only those that round one doesn't read.
    """
    evidence = EvidenceStore(folder).load()
    latest = {f"versions.{formula}": version for formula, version in LATEST_VERSIONS.items()}
    agreed = evidence.metadata.agreed | latest
    rules = evidence.metadata.rules | latest | (settings or {})
    update = {"agreed": agreed, "rules": rules, "versions": dict(LATEST_VERSIONS)}
    return replace(evidence, metadata=evidence.metadata.model_copy(update=update))


def stored_report(name, path, settings=None):
    """Publish the report on one of `scenarios.EVIDENCE` in the folder `path`, and return the run.

    The folder has no teachers and no run.json, so it can be settled but not verified or resumed.
    """
    folder = RunFolder(path)
    folder.evidence.save(load_evidence(EVIDENCE_DIR / name, settings), student={}, probe={})
    _publish(folder)
    return Run(path)


def stored_run(name, root):
    """Restore one of `scenarios.WHOLE_RUNS` to `root / "run"`, and return its consortium.

    The run can be verified and resumed, with the study and sites that are made beside it.
    """
    stored = RUNS_DIR / name
    consortium = WHOLE_RUNS[name].consortium(root)
    # `init` writes today's defaults, and the run is of the study as it was written then.
    shutil.copy(stored / "study.toml", consortium.study)
    # The study's hash covers this file's bytes, which differ between versions of Python.
    shutil.copy(stored / "validation.npz", root)
    folder = RunFolder(shutil.copytree(stored / "run", root / "run"))
    folder.events.parent.mkdir()
    training = folder.report().training
    store = folder.evidence
    store.save(store.load(), student=store.extractor("student"), probe=store.extractor("probe"))
    _publish(folder, training)
    return consortium


def _publish(folder, training=None):
    """Write every file that follows from the folder's evidence, as the end of round one does."""
    evidence = folder.evidence.load()
    valuations = Valuations.of(evidence)
    report = build_report(evidence, valuations, folder.evidence.hashes())
    folder.save_coalitions(evidence.prototypes.names, valuations.paid.scores)
    folder.publish(report.model_copy(update={"training": training}), None)
