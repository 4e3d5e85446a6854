"""The run folder. Everything in it is JSON, CSV, HTML or safetensors."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from fedtally.common.errors import InputError
from fedtally.common.util.build import this_build
from fedtally.common.util.files import hash_of_file, locked, write_atomically
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json
from fedtally.common.util.signing import SigningKey
from fedtally.server.evidence.remedy import RESTORE
from fedtally.server.evidence.store import EVIDENCE_PATTERNS, EvidenceStore
from fedtally.server.report import tables
from fedtally.server.report.views import render_files
from fedtally.server.results.schema import PAGE_LAYOUT, Pages, Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.title import UNTITLED, Title
from fedtally.server.run import checkpoints
from fedtally.server.run.checksums import add_checksums
from fedtally.server.run.manifest import Manifest
from fedtally.server.run.seal import SEAL_FILE, signed_files
from fedtally.server.training.state import RunState
from fedtally.server.valuation.game import Game

_FILES: Final = (
    "run.json",
    "report.json",
    "report.html",
    "settlement.json",
    "settlement.csv",
    "contributions.csv",
    "coalitions.csv",
    "history.csv",
    SEAL_FILE,
)
_FOLDERS: Final = ("evidence", "checkpoints", "models", "statements", "members", "earlier")
# What a report consists of, and an earlier one keeps.
_OF_A_REPORT: Final = (*(name for name in _FILES if name != "run.json"), "statements/[!.]*.html")
ROUND_ONES_PAGE: Final = "earlier/1/report.html"
"""What a measured report links to. One that is kept in `earlier/` gets a copy to lead to."""
_RESULTS: Final = (
    "run.json",
    *_OF_A_REPORT,
    *(f"earlier/[!.]*/{pattern}" for pattern in _OF_A_REPORT),
    f"earlier/[!.]*/{ROUND_ONES_PAGE}",
    *EVIDENCE_PATTERNS,
    "models/[!.]*.safetensors",
)

_REPORT_REMEDY: Final = (
    "Restore it. A run's latest report can also be deleted: --resume then computes it again."
)
_MANIFEST: Final = Format(Manifest, RESTORE)
_REPORT: Final = Format(Report, _REPORT_REMEDY, version_key="schema_version")
_SETTLEMENT: Final = Format(Settlement, "Run `fedtally settle` again, which writes it anew.")


@dataclass(frozen=True)
class RunFolder:
    """Reads and writes one run's files. docs/outputs.md describes them."""

    path: Path

    @property
    def events(self) -> Path:
        """The log of the run's progress, which a command follows."""
        return self.path / "logs" / "events.jsonl"

    @property
    def page(self) -> Path:
        """The report's page."""
        return self.path / "report.html"

    @property
    def evidence(self) -> EvidenceStore:
        """The run's evidence."""
        return EvidenceStore(self.path)

    def holds_a_run(self) -> bool:
        """Tell whether any file of a run is here."""
        return any((self.path / name).exists() for name in (*_FILES, *_FOLDERS))

    def results(self) -> set[str]:
        """Return the files here that are of the kinds that have checksums."""
        paths = (path for pattern in _RESULTS for path in self.path.glob(pattern))
        return {path.relative_to(self.path).as_posix() for path in paths if path.is_file()}

    def create(self) -> None:
        """Make the folder, unless it exists."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path}: can't be a run folder: {error.strerror}.") from error

    def locked(self) -> AbstractContextManager[None]:
        """Keep other commands out of the folder."""
        refusal = f"{self.path}: another command is running here. Stop it or wait for it."
        return locked(self.path, refusal)

    def save_manifest(self, manifest: Manifest) -> None:
        """Write run.json."""
        self._write({"run.json": as_json(manifest)})

    def manifest(self) -> Manifest:
        """Read run.json."""
        path = self.path / "run.json"
        if not path.is_file():
            raise InputError(f"{self.path}: there is no run here to resume. Leave out --resume.")
        return _MANIFEST.read(path)

    def title(self) -> Title:
        """Return the name and the date that head the run's reports."""
        run = self.whole_run()
        return run.manifest().title if (run.path / "run.json").is_file() else UNTITLED

    def save_coalitions(self, names: Sequence[str], scores: Game) -> None:
        """Write every coalition's score, if the members are few enough."""
        if len(names) <= tables.MAX_MEMBERS_IN_COALITIONS:
            self._write({"coalitions.csv": tables.coalitions(names, scores)})

    def publish(
        self, report: Report, settlement: Settlement | None, key: SigningKey | None = None
    ) -> None:
        """Write report.json with its pages, tables and settlement, signed with any `key`."""
        pages = Pages(layout=PAGE_LAYOUT, **this_build().model_dump())
        add_checksums(self.path, report.evidence)
        files = render_files(report.model_copy(update={"pages": pages}), settlement, self.title())
        self._write(signed_files(self.path, report, files, key) if key else files)

    def has_report(self) -> bool:
        """Tell whether round one is over."""
        return (self.path / "report.json").exists()

    def require_report(self) -> None:
        """Refuse a folder that has no report."""
        if not self.has_report():
            raise InputError(
                f"{self.path}: no report.json. Name a run that has finished round one."
            )

    def report(self) -> Report:
        """Read report.json."""
        return _REPORT.read(self.path / "report.json")

    def keep_report(self) -> Path:
        """Copy the report, with its pages and settlement, to a folder in `earlier/`, and return it.

        The folder's number is one more than the parts that the report used, so round one's is 1.
        """
        report = self.report()
        kept = self.path / "earlier" / str(report.parts + 1)
        if not kept.exists():  # or else the run was cut off while it replaced this report
            draft = self.path / "checkpoints" / "next-earlier"
            shutil.rmtree(draft, ignore_errors=True)
            for path in (path for pattern in _OF_A_REPORT for path in self.path.glob(pattern)):
                write_atomically(draft / path.relative_to(self.path), path.read_bytes())
            # The run's history.csv already has the rounds that came after this report.
            (draft / "history.csv").unlink(missing_ok=True)
            if report.training:
                write_atomically(draft / "history.csv", tables.history(report.training.history))
            if report.retraining:  # its bytes are signed, so its link can't be rewritten
                write_atomically(
                    draft / ROUND_ONES_PAGE, (self.path / ROUND_ONES_PAGE).read_bytes()
                )
            kept.parent.mkdir(exist_ok=True)
            draft.rename(kept)
        names = (f"earlier/{kept.name}/{name}" for name in RunFolder(kept).results())
        add_checksums(self.path, {name: hash_of_file(self.path / name) for name in names})
        return kept

    def earlier(self) -> list["RunFolder"]:
        """Return the folders of the reports that later evidence has replaced, the oldest first."""
        paths = [path for path in self.path.glob("earlier/*/") if path.name.isdecimal()]
        return [RunFolder(path) for path in sorted(paths, key=lambda path: int(path.name))]

    def whole_run(self) -> "RunFolder":
        """Return the run that this folder belongs to: itself, unless it is an earlier report's."""
        path = self.path.resolve()
        is_earlier = path.parent.name == "earlier" and not (path / "run.json").exists()
        return RunFolder(path.parent.parent) if is_earlier else self

    def as_source_for(self, out: Path) -> "RunFolder":
        """Return the run that `--from` means by this folder, if a run in `out` can reuse it."""
        run = self.whole_run()
        if run.path.resolve() == out.resolve():
            raise InputError(f"--from {self.path}: this is --out too. Name a new folder there.")
        if not run.evidence.exists():
            raise InputError(
                f"--from {self.path}: it has no evidence. Name a run that has finished round one."
            )
        return run

    def first_report(self) -> Report:
        """Read round one's report, which the later rounds are planned by."""
        report = self.report()
        return RunFolder(self.path / "earlier" / "1").report() if report.parts else report

    def settlement(self) -> Settlement | None:
        """Read settlement.json, if the run has been settled."""
        path = self.path / "settlement.json"
        return _SETTLEMENT.read(path) if path.exists() else None

    def save_checkpoint(self, state: RunState) -> None:
        """Save the state after a round, and the history so far."""
        checkpoints.save_checkpoint(self.path / "checkpoints", state)
        self._write({"history.csv": tables.history(state.history)})

    def checkpoint(self) -> checkpoints.Checkpoint | None:
        """Read the latest checkpoint, if a later round has finished."""
        return checkpoints.latest_checkpoint(self.path / "checkpoints")

    def save_model(self, label: str, content: bytes) -> str:
        """Write a group's model file, and return its path within the run folder."""
        name = f"models/{label}.safetensors"
        self._write({name: content})
        return name

    def _write(self, files: Mapping[str, bytes]) -> None:
        """Write results and their checksums."""
        # Checksums first: a run that is cut off in between writes these files again.
        add_checksums(self.path, {n: hashlib.sha256(data).hexdigest() for n, data in files.items()})
        for name, content in files.items():
            write_atomically(self.path / name, content)
