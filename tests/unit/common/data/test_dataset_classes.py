"""A Dataset's classes, behind wrappers of the user's own."""

import pandas as pd
import pytest
from torch.utils.data import ConcatDataset, Dataset, Subset

from fedtally.common.data.examples import Hints, InMemoryData
from fedtally.common.data.loading import describe_examples
from fedtally.common.data.spec import DataSettings
from tests.support.clinic import check

SPEC = DataSettings(classes=("cat", "dog", "fox"), input="features", shape=(1,))


class WithoutDogs(Dataset):
    classes = ("cat", "fox")
    samples = (([0.0], 0), ([1.0], 1), ([2.0], 1))

    def __len__(self):
        return 3

    def __getitem__(self, row):
        return self.samples[row]


class Split:
    """A client's part, as federated learning's examples write it."""

    def __init__(self, base, rows, relabel=int):
        self._base, self.rows, self.relabel = base, rows, relabel

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        inputs, label = self._base[self.rows[row]]
        return inputs, self.relabel(label)


class FromSamples(Split):
    def __getitem__(self, row):
        return self._base.samples[self.rows[row]]


def labels_and_notes(dataset, spec=SPEC):
    found = check(InMemoryData("site", dataset), spec)
    return found.passed().labels.tolist(), " ".join(found.notes)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda base: Split(base, [2, 0]),
        lambda base: Subset(Split(Split(base, [0, 1, 2]), [0, 2]), [1, 0]),
        lambda base: Split(ConcatDataset([base, WithoutDogs()]), [4, 0]),
        lambda base: Split(Subset(base, [0, 1]), [1, 0]),
    ],
)
def test_classes_are_found_through_any_wrappers(wrap):
    dataset = wrap(WithoutDogs())
    assert labels_and_notes(dataset) == ([2, 0], "")
    assert describe_examples(InMemoryData("v", dataset), Hints())[0].classes == ("cat", "fox")


def test_the_wrapper_is_left_as_it_was():
    wrapper = Split(base := WithoutDogs(), [0, 1])
    labels_and_notes(wrapper)
    assert wrapper._base is base


def test_a_wrapper_may_set_attributes_inside_and_hold_a_table():
    class Sets(Split):
        def __getitem__(self, row):
            self._base.samples = [([5.0], 1)]
            return self._base[row]

    wrapper = Sets(WithoutDogs(), [0])
    wrapper.table = pd.DataFrame({"classes": ["fox"]})
    assert labels_and_notes(wrapper) == ([2], "")


def test_a_wrapper_that_renumbers_is_believed_and_noted():
    labels, notes = labels_and_notes(Split(WithoutDogs(), [0, 1], lambda label: 2 * label))
    assert labels == [0, 2]
    assert "the Dataset inside it numbers the classes cat and fox" in notes
    assert labels_and_notes(Split(WithoutDogs(), [0, 1], ("cat", "fox").__getitem__)) == (
        [0, 2],
        "",
    )


@pytest.mark.parametrize("dataset", [FromSamples(WithoutDogs(), [0, 1]), WithoutDogs.samples[:]])
def test_numbers_that_may_have_shifted_are_noted(dataset):
    _, notes = labels_and_notes(dataset)
    assert "bare numbers, and are taken as the study's, although it has only the first 2" in notes


def test_a_study_that_knows_only_numbers_keeps_them():
    numbered = SPEC.model_copy(update={"classes": ("0", "1")})
    assert labels_and_notes(Split(WithoutDogs(), [0, 1]), numbered) == ([0, 1], "")
