"""Which fedtally wrote each part of a run, and so how much of its text can be checked.

Words can be checked only by the code that wrote them. A forger could name another fedtally to have
them skipped, so what a run says of its writers must itself hold together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Self

from fedtally.common.util.build import Build, this_build
from fedtally.server.evidence.schema import EvidenceMetadata
from fedtally.server.evidence.store import METADATA_FILE
from fedtally.server.results.schema import Report

FIRST_WITH_VERSIONS: Final = (0, 2, 0)
"""The first release that recorded its source, its formulas' versions and its requests."""


@dataclass(frozen=True)
class Writers:
    """The fedtally that wrote each part, in the order of writing. An upgrade makes them differ."""

    evidence: Build
    report: Build
    pages: Build

    @classmethod
    def of(cls, metadata: EvidenceMetadata, report: Report) -> Self:
        """Return the writers that a run names."""
        return cls(
            metadata.build, report.build, report.pages.build if report.pages else report.build
        )

    @property
    def can_check_findings_text(self) -> bool:
        """Whether the findings must be in this fedtally's words.

        If it wrote the evidence, no older one can have come after it, whatever the report claims.
        """
        return this_build() in (self.evidence, self.report)

    @property
    def can_check_pages_text(self) -> bool:
        """Whether the pages must be, byte for byte, those that this fedtally renders."""
        return this_build() in (self.evidence, self.report, self.pages)

    @property
    def unchecked(self) -> Build | None:
        """The other fedtally whose words are in the pages, if there is one."""
        if not self.can_check_pages_text:
            return self.pages
        return None if self.can_check_findings_text else self.report

    @property
    def newer(self) -> Build | None:
        """A writer that is a later release than this one, if there is one."""
        writers = (self.evidence, self.report, self.pages)
        return next((writer for writer in writers if writer.is_newer), None)


def check_writers(writers: Writers, metadata: EvidenceMetadata) -> Iterator[str]:
    """Describe each recorded writer that is impossibly old."""
    for earlier, later in ((writers.evidence, writers.report), (writers.report, writers.pages)):
        if later.release < earlier.release:
            yield f"report.json: it names {later}, which can't have followed {earlier}."
    # Members hold the study's hash, so these keys can't be dropped without their seeing it.
    has_versions = any(key.startswith("versions.") for key in metadata.agreed)
    if has_versions and writers.evidence.release < FIRST_WITH_VERSIONS:
        yield f"{METADATA_FILE}: it names {writers.evidence}, which is older than its study."
