"""Reading any form of data as the study defines it, with all its faults at once."""

from dataclasses import dataclass

from fedtally.common.data.detection import reader_for
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Data, Description, Examples, Hints, Split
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
    found = _read(data, spec, split, labelled)
    examples = found.examples
    if examples is None:
        return found
    try:
        return DataCheck(found.faults, found.notes, examples, examples.digest())
    except InputError as error:
        distinct_faults = list(dict.fromkeys(found.faults + error.faults))
        return DataCheck(distinct_faults, found.notes, examples)


def _read(data: Data, spec: DataSettings, split: Split, labelled: bool) -> DataCheck:
    diagnostics = Diagnostics()
    try:
        examples = reader_for(data, split).read(spec, labelled, diagnostics)
    except InputError as error:
        return DataCheck([*diagnostics.faults, *error.faults], diagnostics.notes)
    return DataCheck(diagnostics.faults, diagnostics.notes, examples)
