"""Reading any form of data as the study defines it, with all its faults at once."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from fedtally.common.data.detection import reader_for
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Data, Description, Examples, Hints, Split
from fedtally.common.data.holdout import draw_holdout
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError


@dataclass(frozen=True)
class DataCheck:
    """The result of reading some data: its faults, its notes and its examples."""

    faults: list[str]
    notes: list[str]
    examples: Examples | None = None
    """As much as could be read, faults or not."""
    digest: str = ""
    """A hash of the decoded examples, if `check_examples` could read them all."""
    holdout: Examples | None = None
    """What a site keeps back, under `data.holdout`. It is not among `examples`."""

    def passed(self) -> Examples:
        """Return the examples, or raise an `InputError` with all the faults."""
        if self.faults or self.examples is None:
            raise InputError(*self.faults)
        return self.examples


def describe_examples(
    data: Data, hints: Hints, split: Split = "val"
) -> tuple[Description, list[str]]:
    """Return what a study of this data would take, and notes on what it would leave out."""
    diagnostics = Diagnostics()
    description = reader_for(data, split).describe(hints, diagnostics)
    if diagnostics.faults:
        raise InputError(*diagnostics.faults)
    return description, diagnostics.notes


def read_examples(data: Data, spec: DataSettings, split: Split, labelled: bool = True) -> Examples:
    """Read data as `spec` defines it, or raise an `InputError` with all its faults.

    `split` picks from an archive that holds several. Images are decoded only when they are used.
    """
    return _read(data, spec, split, labelled).passed()


def check_examples(
    data: Data, spec: DataSettings, split: Split, labelled: bool = True
) -> DataCheck:
    """Read and decode every example, and return all the faults without raising them."""
    return _decoded(_read(data, spec, split, labelled))


def read_site(data: Data, spec: DataSettings) -> DataCheck:
    """Read a site's data, and under `data.holdout` set its holdout apart."""
    found = _read(data, spec, "train", labelled=True)
    if spec.holdout is None or found.examples is None:
        return found
    diagnostics = Diagnostics(found.faults, found.notes)
    try:
        own = reader_for(data, "train").read_holdout(spec, diagnostics)
    except InputError as error:
        return replace(found, faults=found.faults + error.faults)
    if own is not None:
        return replace(found, holdout=own)
    is_kept_back = draw_holdout(found.examples, spec.holdout)
    return replace(
        found,
        examples=found.examples.take(np.flatnonzero(~is_kept_back)),
        holdout=found.examples.take(np.flatnonzero(is_kept_back)),
    )


def check_site(data: Data, spec: DataSettings) -> DataCheck:
    """Read a site's data as `read_site` does, and decode every example of both parts."""
    return _decoded(read_site(data, spec))


def _decoded(found: DataCheck) -> DataCheck:
    """Decode every example, and add the digest or the faults that this brings."""
    digests = []
    faults = []
    for part in (found.examples, found.holdout):
        try:
            digests += [] if part is None else [part.digest()]
        except InputError as error:
            faults += error.faults
    if faults:
        return replace(found, faults=list(dict.fromkeys(found.faults + faults)))
    if len(digests) > 1:
        return replace(found, digest=hashlib.sha256("".join(digests).encode()).hexdigest())
    return replace(found, digest="".join(digests))


def _read(data: Data, spec: DataSettings, split: Split, labelled: bool) -> DataCheck:
    diagnostics = Diagnostics()
    try:
        examples = reader_for(data, split).read(spec, labelled, diagnostics)
    except InputError as error:
        return DataCheck([*diagnostics.faults, *error.faults], diagnostics.notes)
    return DataCheck(diagnostics.faults, diagnostics.notes, examples)
