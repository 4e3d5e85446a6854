"""The families of image federations, with scikit-learn's digits in place of MNIST."""

import numpy as np
import pytest

from fedtally.bench.families import FAMILIES, family_cases
from fedtally.bench.paper import Source
from fedtally.common.errors import InputError

CLASSES, SIZE = 10, 100


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Each image is a flat colour that spells its row, whose last digit is its class."""
    folder, rows = tmp_path_factory.mktemp("flat"), np.arange(3000)
    colours = np.column_stack([rows // 256, rows % 256, 0 * rows]).astype(np.uint8)
    images, labels = colours[:, None, None, :], rows % CLASSES
    np.savez(
        folder / "cifar10.npz",
        train_images=images,
        train_labels=labels,
        test_images=images[:20],
        test_labels=labels[:20],
    )
    return Source(folder, False, "small", SIZE, 2, folder / "out")


def dealt(source, family, seed=0):
    """Return each member's rows and labels."""
    case = family_cases(source, "cifar10", [family], 6, {})[seed]
    sites = [np.load(path) for _, path in case.sites]
    return [(site["images"][:, :2, 0, 0] @ np.array([256, 1]), site["labels"]) for site in sites]


def wrong(members):
    return [np.mean(rows % CLASSES != labels) for rows, labels in members]


@pytest.mark.parametrize("family", FAMILIES)
def test_no_image_is_dealt_twice_and_each_seed_deals_anew(source, family):
    first, second = (np.concatenate([r for r, _ in dealt(source, family, seed)]) for seed in (0, 1))
    assert len(set(first)) == len(first)
    assert set(first) != set(second)


def test_wrong_labels(source):
    assert wrong(dealt(source, "alike")) == [0] * 6
    assert wrong(dealt(source, "mislabel")) == [0.5, 0.5, 0, 0, 0, 0]
    assert wrong(dealt(source, "graded")) == pytest.approx([0, 0.16, 0.32, 0.48, 0.64, 0.8])


def test_sizes_and_classes(source):
    sizes = [len(rows) for rows, _ in dealt(source, "sizes")]
    assert sum(sizes) == pytest.approx(6 * SIZE, abs=3)
    assert max(sizes) / min(sizes) == pytest.approx(30, rel=0.05)
    classes = [len(set(labels)) for _, labels in dealt(source, "noniid")]
    assert all(2 <= count <= 6 for count in classes[:2])
    assert classes[2:] == [CLASSES] * 4
    holders = sum(np.isin(range(CLASSES), labels) for _, labels in dealt(source, "rare"))
    assert sorted(holders) == [2] * 3 + [5] * 7
    commonest = [np.bincount(labels).max() for _, labels in dealt(source, "dirichlet")]
    assert np.mean(commonest) > 0.3 * SIZE


def test_the_mixed_family(source):
    members = dealt(source, "mixed")
    assert [len(rows) for rows, _ in members] == [200, 100, 100, 25, 100, 100]
    assert wrong(members)[:4] == [0, 0.4, 0, 0]
    rows, labels = members[4]
    assert labels.tolist() == [{0: 1, 1: 0}.get(true, true) for true in rows % CLASSES]


def test_a_family_that_cant_be_dealt_is_refused(source):
    with pytest.raises(InputError, match="Did you mean 'sizes'"):
        family_cases(source, "cifar10", ["size"], 6, {})
    with pytest.raises(InputError, match="too few training images"):
        family_cases(source, "cifar10", ["alike"], 31, {})
