"""Comparing sites' records with the coordinator's and with each other's, and wording the notes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Final

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.data.loading import DataCheck
from fedtally.common.data.overlap.matching import Shared, shared_records
from fedtally.common.data.overlap.records import Records
from fedtally.common.data.overlap.repeats import repeated_rows
from fedtally.common.data.overlap.schema import Overlap, SharedWith, unnamed_in_words
from fedtally.common.data.overlap.screening import may_share
from fedtally.common.util.wording import counted

_CONSEQUENCES: Final[dict[SharedWith, str]] = {
    "validation": "Its model will be judged on what it has seen, which inflates its share. Remove "
    "them from the site, or from the validation set.",
    "test": "Trained models will look better than they are. Remove them from the site, or from the "
    "test set.",
    "holdout": "Its model will be judged on what it has seen, and look better than it is. Keep "
    "each record in one place.",
    "member": "They would be paid for twice. Keep each record at one site.",
}


@dataclass(frozen=True)
class Comparison:
    """What comparing records found."""

    overlaps: list[Overlap]
    notes: list[str]
    """These name rows and files, so they are only shown, and never stored with the evidence."""

    def add(
        self,
        member: str,
        ours: Records,
        shared_with: SharedWith,
        theirs: Records,
        other_member: str | None = None,
    ) -> bool:
        """Compare a member's records with some others, and tell whether they overlap."""
        shared = shared_records(theirs, ours)
        if shared is None:
            return False
        overlap = Overlap(
            member=member,
            shared_with=shared_with,
            other_member=other_member,
            count=len(shared.rows),
            other_size=len(theirs.examples),
            by_chance=shared.by_chance,
            unnamed=shared.unnamed,
            validation_rows=tuple(shared.rows.tolist()) if shared_with == "validation" else (),
        )
        self.overlaps.append(overlap)
        title = f"the {shared_with} set" if other_member is None else f"the data of {other_member}"
        if shared_with == "holdout":
            title = (
                "its own holdout" if other_member == member else f"the holdout of {other_member}"
            )
        self.notes.append(f"{_also_in(ours.examples, shared, title)} {_CONSEQUENCES[shared_with]}")
        if shared_with == "member":
            reverse = {
                "member": other_member,
                "other_member": member,
                "count": len(shared.other_rows),
                "other_size": len(ours.examples),
            }
            self.overlaps.append(overlap.model_copy(update=reverse))
        return True


def compare_sites(
    sites: Mapping[str, DataCheck], validation: Examples | None, test: Examples | None
) -> Comparison:
    """Look for each site's training records everywhere else. The sites must have no faults."""
    found = Comparison([], [])
    judges: dict[SharedWith, Examples | None] = {"validation": validation, "test": test}
    pooled = {kind: Records.of(examples) for kind, examples in judges.items() if examples}
    holdouts = {name: Records.of(site.holdout) for name, site in sites.items() if site.holdout}
    names = list(sites)
    trained = [site.records for site in sites.values()]
    with_members = may_share(trained, trained, np.tri(len(names), k=-1, dtype=bool))
    every_pair = np.ones((len(holdouts), len(names)), dtype=bool)
    with_holdouts = may_share(list(holdouts.values()), trained, every_pair)
    twins = {
        frozenset((names[ours], names[theirs]))
        for ours, theirs in np.argwhere(with_members.T)
        if found.add(names[ours], trained[ours], "member", trained[theirs], names[theirs])
    }
    for (name, site), may_overlap in zip(sites.items(), with_holdouts.T, strict=True):
        found.notes.extend(repeat_notes(site.records))
        for kind, records in pooled.items():
            found.add(name, site.records, kind, records)
        for other, records in compress(holdouts.items(), may_overlap):
            if frozenset((name, other)) not in twins:
                found.add(name, site.records, "holdout", records, other)
    return found


def notes_on_judges(validation: Examples, test: Examples | None) -> Iterator[str]:
    """Yield notes on records that a new study's validation set repeats, or shares with its test."""
    records = Records.of(validation)
    yield from repeat_notes(records)
    if test and (shared := shared_records(records, Records.of(test))):
        yield (
            f"{_also_in(test, shared, 'the validation set')} It is then no independent check of "
            "the shares and the weights. Keep each record in one of the two."
        )


def repeat_notes(records: Records) -> list[str]:
    """Return a note if these records repeat more than chance explains."""
    rows = repeated_rows(records)
    if not len(rows):
        return []
    examples = records.examples
    return [
        f"{examples.source}: {len(rows):,} of its {len(examples):,} examples repeat an earlier "
        f"one, and so count twice: {examples.where(rows)}. A join, or an export that was appended "
        "to another, does that. Keep one of each. To give a rare class more weight, the study can "
        "set training.class-weights."
    ]


def _also_in(examples: Examples, shared: Shared, title: str) -> str:
    """Say which examples of the second set are in the first, which `title` names."""
    rows = shared.other_rows
    chance = f", where chance would give about {shared.by_chance:,}" if shared.by_chance else ""
    return (
        f"{examples.source}: it shares {counted(len(rows), 'example')} with {title}{chance}: "
        f"{examples.where(rows)}.{unnamed_in_words(shared.unnamed)}"
    )
