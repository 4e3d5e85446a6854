"""What the checks say about one member's data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from fedtally.server.findings.observations import finding_of
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Finding, Labels, Observation, Unchecked

_MILDER_THAN_SHIFT: Final = ("missing-classes", "few-examples")


@dataclass
class DataReview:
    """One member's findings and notes, which each check adds to."""

    findings: list[Finding] = field(default_factory=list)
    """The gravest first."""
    labels: Labels | None = None
    """None if its labels could not be checked."""
    rare_classes: Names = ()
    """Those that the others have little of, and that no finding casts doubt on."""
    unchecked: tuple[Unchecked, ...] = ()
    """The faults that would not have shown."""
    notes: list[Finding] = field(default_factory=list)
    """How its data differs, where that is no fault."""
    slope: float | None = None
    """Of its labels' `Separation`, if that was measured."""

    def add_to_shift(self, causes: Sequence[Observation], last: Sequence[Observation] = ()) -> None:
        """Put likely causes first in the `shift` finding and others last, or make one of them."""
        for index, finding in enumerate(self.findings):
            if finding.kind == "shift":
                observations = [*causes, *finding.observations, *last]
                self.findings[index] = finding_of("shift", finding.classes, observations)
                return
        if causes:
            graver = sum(finding.kind not in _MILDER_THAN_SHIFT for finding in self.findings)
            self.findings.insert(graver, finding_of("shift", (), [*causes, *last]))
