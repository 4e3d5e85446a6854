"""The check on labels that holds for rare outcomes and for sites that really differ."""

import numpy as np
import pytest

from fedtally.common.util.arrays import means_by_label
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Probe
from fedtally.server.findings.confusion import Confusion
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.labels import label_findings
from fedtally.server.findings.separation import Separation, separated_label_findings

CLASSES = ("lived", "died")


def patients(count, rng, sicker=0.0):
    """Draw features and outcomes, one in twelve a death. `sicker` moves both outcomes alike."""
    died = rng.random(count) < 1 / 12
    return rng.normal(size=(count, 8)) + 0.45 * (died + sicker)[:, None], died.astype(np.int64)


def geometry_of(features, labels, rng):
    counts = np.bincount(labels, minlength=2)
    prototypes = Prototypes(("site",), means_by_label(features, labels, 2)[None], counts[None])
    return Geometry.of(Probe(prototypes, *patients(2000, rng)))


def kinds_in(geometry):
    findings = separated_label_findings(geometry, 0, Confusion.of(geometry, 0, 1), 1, CLASSES)
    return [finding.kind for finding in findings]


def test_the_slope_of_sound_labels_is_1_within_its_standard_error():
    rng = np.random.default_rng(0)
    found = [Separation.of(geometry_of(*patients(600, rng), rng), 0) for _ in range(100)]
    slopes = [each.slope for each in found]
    assert np.mean(slopes) == pytest.approx(1, abs=0.05)
    assert np.std(slopes) == pytest.approx(np.mean([each.error for each in found]), rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_outcome_that_is_shuffled_or_swapped_is_found(seed):
    rng = np.random.default_rng(seed)
    features, labels = patients(900, rng)
    assert kinds_in(geometry_of(features, labels, rng)) == []
    assert kinds_in(geometry_of(features, rng.permutation(labels), rng)) == ["label-noise"]
    assert kinds_in(geometry_of(features, 1 - labels, rng)) == ["swapped-classes"]


def test_a_site_of_sicker_patients_is_no_longer_accused():
    rng = np.random.default_rng(0)
    geometry = geometry_of(*patients(900, rng, sicker=0.35), rng)
    assert list(label_findings(Confusion.of(geometry, 0, 1), CLASSES))
    assert kinds_in(geometry) == []


@pytest.mark.parametrize(("sicker", "is_found"), [(0.3, False), (1.0, True)])
def test_a_site_with_one_label_is_accused_only_if_most_of_it_looks_wrong(sicker, is_found):
    rng = np.random.default_rng(0)
    features, labels = patients(900, rng, sicker)
    geometry = geometry_of(features[labels == 0], labels[labels == 0], rng)
    assert bool(kinds_in(geometry)) == is_found
