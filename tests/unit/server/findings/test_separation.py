"""The check on labels that holds for rare outcomes and for sites that really differ."""

import numpy as np
import pytest

from fedtally.common.util.arrays import means_by_label
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Probe
from fedtally.server.findings.confusion import Confusion
from fedtally.server.findings.geometry import Geometry
from fedtally.server.findings.labels import label_findings
from fedtally.server.findings.separation import Separation, could_miss, separated_label_findings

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


def classes_apart(count, rng, means, wrong=0.0, shift=0.0):
    """Draw examples around these means. The fraction `wrong` gets another label, at random."""
    truth = rng.integers(len(means), size=count)
    slips = (rng.random(count) < wrong) * rng.integers(1, len(means), count)
    features = means[truth] + rng.normal(size=(count, means.shape[1])) + shift
    return features, (truth + slips) % len(means)


def checked(site, validation):
    """Return a site's findings about its labels, how many it could miss, and version 1's."""
    features, labels = site
    counts = np.bincount(labels)
    means = means_by_label(features, labels, len(counts))
    geometry = Geometry.of(Probe(Prototypes(("site",), means[None], counts[None]), *validation))
    confusion = Confusion.of(geometry, 0, 1)
    names = tuple("abcdef"[: len(counts)])
    return (
        separated_label_findings(geometry, 0, confusion, 1, names),
        could_miss(geometry, 0, confusion, 1),
        list(label_findings(confusion, names)),
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_what_it_could_miss_is_found_9_times_in_10_and_half_of_it_seldom(classes):
    rng = np.random.default_rng(0)
    means = np.eye(classes, 6)

    def check(wrong):
        return checked(classes_apart(300, rng, means, wrong), classes_apart(300, rng, means))

    limit = np.median([check(0)[1] for _ in range(9)])
    assert limit < 0.5
    assert np.mean([bool(check(limit)[0]) for _ in range(60)]) >= 0.85
    assert np.mean([bool(check(limit / 2)[0]) for _ in range(60)]) < 0.5


def test_a_site_too_small_to_show_shuffled_labels_could_miss_them_all():
    rng = np.random.default_rng(0)
    means = 0.4 * np.eye(2, 6)
    assert checked(classes_apart(16, rng, means), classes_apart(300, rng, means))[1] == 1


@pytest.mark.parametrize(("wrong", "may_be_swapped"), [(0.35, False), (0.7, True), (1, True)])
def test_two_classes_that_are_mostly_wrong_may_be_swapped(wrong, may_be_swapped):
    rng = np.random.default_rng(1)
    means = 1.5 * np.eye(2, 6)
    [finding], *_ = checked(classes_apart(400, rng, means, wrong), classes_apart(400, rng, means))
    assert ("a and b may be swapped" in finding.message) == may_be_swapped
    assert (finding.kind == "swapped-classes") == may_be_swapped


def test_a_site_whose_grades_all_lean_one_way_is_not_accused():
    rng = np.random.default_rng(0)
    grades = 4 * np.eye(5, 6)
    grades[1] = grades[0] + np.eye(6)[1]  # only the first two are close
    validation = classes_apart(8000, rng, grades)
    leaning = classes_apart(8000, rng, grades, shift=0.4 * np.eye(6)[1])
    findings, _, by_version_1 = checked(leaning, validation)
    assert (findings, bool(by_version_1)) == ([], True)
    features, labels = classes_apart(8000, rng, grades)
    labels[:4000][labels[:4000] == 1] = 0
    [finding], *_ = checked((features, labels), validation)
    assert finding.classes == ("a",)
