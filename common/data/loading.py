"""Reading any form of data as the study defines it, with all its faults at once."""

from dataclasses import dataclass

from fedtally.common.data.detection import reader_for
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Data, Description, Examples, Hints, Split
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError


@dataclass(frozen=True)
class DataCheck:
    faults: list[str]
    notes: list[str]
    examples: Examples | None = None
    """As much as could be read, faults or not."""
    digest: str = ""

    def passed(self) -> Examples:
        if self.faults or self.examples is None:
            raise InputError(*self.faults)
        return self.examples


def describe_examples(
    data: Data, hints: Hints, split: Split = "val"
) -> tuple[Description, list[str]]:
    """What a study of such data would take, and notes on what that leaves out."""
    diagnostics = Diagnostics()
    description = reader_for(data, split).describe(hints, diagnostics)
    if diagnostics.faults:
        raise InputError(*diagnostics.faults)
    return description, diagnostics.notes


def read_examples(data: Data, spec: DataSettings, split: Split, labelled: bool = True) -> Examples:
    """`split` picks from an archive that holds several. Images are decoded only when used."""
    return _read(data, spec, split, labelled).passed()


def check_examples(
    data: Data, spec: DataSettings, split: Split, labelled: bool = True
) -> DataCheck:
    """Goes through every example."""
    found = _read(data, spec, split, labelled)
    if (examples := found.examples) is None:
        return found
    try:
        return DataCheck(found.faults, found.notes, examples, examples.digest())
    except InputError as error:
        return DataCheck(list(dict.fromkeys([*found.faults, *error.faults])), found.notes, examples)


def _read(data: Data, spec: DataSettings, split: Split, labelled: bool) -> DataCheck:
    diagnostics = Diagnostics()
    try:
        examples = reader_for(data, split).read(spec, labelled, diagnostics)
    except InputError as error:
        return DataCheck([*diagnostics.faults, *error.faults], diagnostics.notes)
    return DataCheck(diagnostics.faults, diagnostics.notes, examples)
