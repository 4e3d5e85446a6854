"""Telling false counts from real sites, whose classes each differ in their own way."""

import numpy as np
import pytest

from fedtally.common.util.arrays import means_by_label
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Probe
from fedtally.server.findings.consistency import prototype_findings, review_prototypes
from fedtally.server.findings.data_review import DataReview
from fedtally.server.findings.feature_shift import FeatureShift
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.overdispersion import Overdispersion

CLASSES = tuple("abcdef")


def reviewed(seed, own_ways, inflation=1, shift=0.0):
    """Return the first of six sites' review, and version 1's kinds of finding there."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(6, 24))
    labels = np.arange(1200) % 6

    def draw(way):
        return (centres + way * rng.normal(size=(6, 24)))[labels] + rng.normal(size=(1200, 24))

    sites = [draw(way) for way in own_ways]
    sites[0] = sites[0][: 1200 // inflation] + shift
    means = np.array([means_by_label(site, labels[: len(site)], 6) for site in sites])
    prototypes = Prototypes(tuple("uvwxyz"), means, np.full((6, 6), 200))
    geometry = Geometry.of(Probe(prototypes, draw(0), labels))
    seen = (0, FeatureShift.of(geometry, 0), [Overdispersion.of(geometry, m) for m in range(6)])
    review = DataReview()
    review_prototypes(review, *seen, CLASSES)
    return review, [finding.kind for finding in prototype_findings(*seen, CLASSES)]


@pytest.mark.parametrize("own_ways", [[0.125, 0, 0, 0, 0, 0], [0.17, 0.1, 0.1, 0.13, 0.13, 0.13]])
def test_real_sites_get_a_note_where_version_1_called_them_inconsistent(own_ways):
    results = [reviewed(seed, own_ways) for seed in range(20)]
    accused = [review for review, by_version_1 in results if by_version_1 == ["inconsistent"]]
    assert len(accused) >= 5
    assert np.mean([bool(review.notes and not review.findings) for review in accused]) >= 0.8


@pytest.mark.parametrize("seed", range(3))
def test_tenfold_counts_are_still_inconsistent(seed):
    review, _ = reviewed(seed, [0.05] * 6, inflation=10)
    assert [finding.kind for finding in review.findings] == ["inconsistent"]


@pytest.mark.parametrize(("shift", "is_fault"), [(0.25, False), (1, True)])
def test_only_a_gross_shift_is_a_fault(shift, is_fault):
    review, _ = reviewed(0, [0] * 6, shift=shift)
    assert (len(review.findings), len(review.notes)) == (is_fault, not is_fault)
