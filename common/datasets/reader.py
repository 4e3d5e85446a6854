"""Reading any form of data as the study defines it, with all its faults at once."""

from dataclasses import dataclass

from fedtally.common.datasets.examples import Data, Description, Examples, Hints, Split
from fedtally.common.datasets.forms import form_of
from fedtally.common.datasets.remarks import Remarks
from fedtally.common.errors import InputError
from fedtally.common.settings import DataSettings


@dataclass(frozen=True)
class Checkup:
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
    remarks = Remarks()
    description = form_of(data, split).describe(hints, remarks)
    if remarks.faults:
        raise InputError(*remarks.faults)
    return description, remarks.notes


def read_examples(data: Data, spec: DataSettings, split: Split, labelled: bool = True) -> Examples:
    """`split` picks from an archive that holds several. Images are decoded only when used."""
    return _read(data, spec, split, labelled).passed()


def check_examples(data: Data, spec: DataSettings, split: Split, labelled: bool = True) -> Checkup:
    """Goes through every example."""
    found = _read(data, spec, split, labelled)
    if (examples := found.examples) is None:
        return found
    try:
        return Checkup(found.faults, found.notes, examples, examples.digest())
    except InputError as error:
        return Checkup(list(dict.fromkeys([*found.faults, *error.faults])), found.notes, examples)


def _read(data: Data, spec: DataSettings, split: Split, labelled: bool) -> Checkup:
    remarks = Remarks()
    try:
        examples = form_of(data, split).read(spec, labelled, remarks)
    except InputError as error:
        return Checkup([*remarks.faults, *error.faults], remarks.notes)
    return Checkup(remarks.faults, remarks.notes, examples)
