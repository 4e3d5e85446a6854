"""Copies are found however they were saved, and rows that match by chance are not."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from fedtally.common.data.overlap.matching import shared_records
from tests.unit.common.data.overlap.samples import (
    flags,
    measurements,
    one_number,
    records_of,
    survey,
    wards,
)


@pytest.mark.parametrize("draw", [measurements, one_number, survey, flags, wards])
def test_separate_samples_share_nothing(draw):
    rng = np.random.default_rng(0)
    for _ in range(25):
        first, second = (records_of(draw(rng, count)) for count in rng.integers(1, 600, 2))
        assert shared_records(first, second) is None


@pytest.mark.parametrize(
    "saved",
    [lambda x: x, lambda x: x.round(4), lambda x: x.round(1), lambda x: x.astype(np.float16)],
)
def test_the_very_rows_that_were_copied_are_found(saved):
    rng = np.random.default_rng(1)
    validation = measurements(rng, 60)
    site = saved(np.vstack([measurements(rng, 300), validation[10:16]]))
    shared = shared_records(records_of(validation), records_of(site))
    assert shared.rows.tolist() == list(range(10, 16))
    assert shared.other_rows.tolist() == list(range(300, 306))
    assert shared.by_chance == 0


def test_copies_are_found_though_the_site_repeats_and_relabels_them():
    rng = np.random.default_rng(2)
    validation = measurements(rng, 100)
    site = np.tile(np.vstack([measurements(rng, 100), validation[:10]]), (2, 1))
    shared = shared_records(records_of(validation), records_of(site, np.ones(220, np.int64)))
    assert (len(shared.rows), len(shared.other_rows)) == (10, 20)


def test_copies_stand_out_among_rows_that_match_by_chance():
    rng = np.random.default_rng(3)
    validation, own = survey(rng, 300), survey(rng, 200)
    shared = shared_records(records_of(validation), records_of(np.vstack([own, validation[:100]])))
    assert 0 < shared.by_chance < len(shared.rows) / 2
    assert np.mean(shared.rows < 100) > 0.7


@pytest.mark.parametrize("copied", [100, 300])
def test_copies_that_also_repeat_by_nature_are_counted_though_not_named(copied):
    rng = np.random.default_rng(3)
    validation = survey(rng, 300)
    site = np.vstack([survey(rng, 200), validation[:copied]])
    shared = shared_records(records_of(validation), records_of(site))
    assert shared.unnamed > 0.1 * copied
    assert len(shared.rows) - shared.by_chance + shared.unnamed == pytest.approx(copied, rel=0.2)


def test_copies_are_found_in_a_plain_table_that_was_appended_to_itself():
    rng = np.random.default_rng(3)
    validation, own = survey(rng, 300), survey(rng, 200)
    site = np.vstack([own, validation[:100]])
    once = shared_records(records_of(validation), records_of(site))
    twice = shared_records(records_of(validation), records_of(np.tile(site, (2, 1))))
    assert twice.rows.tolist() == once.rows.tolist()


def test_copies_are_found_if_they_alone_were_added_twice():
    rng = np.random.default_rng(3)
    validation, own = (rng.integers(0, 20, (count, 6)) for count in (200, 150))
    site = np.vstack([own, validation[:40], validation[:40]])
    assert shared_records(records_of(validation), records_of(site)).rows.tolist() == list(range(40))


@pytest.mark.parametrize("draw", [survey, flags, wards])
def test_repeats_at_a_site_make_no_overlap(draw):
    rng = np.random.default_rng(6)
    for fraction in np.tile([0.3, 0.6, 1], 5):
        validation, own = (draw(rng, count) for count in rng.integers(50, 600, 2))
        site = np.vstack([own, own[: int(fraction * len(own))]])
        assert shared_records(records_of(validation), records_of(site)) is None


def test_a_stray_duplicate_or_two_is_no_overlap():
    rng = np.random.default_rng(4)
    validation = measurements(rng, 100)
    site = np.vstack([measurements(rng, 100), validation[:2]])
    assert shared_records(records_of(validation), records_of(site)) is None


def test_images_are_found_after_resizing_and_jpeg():
    noise = np.random.default_rng(5).normal(size=(80, 32, 32))
    pictures = (128 + 300 * gaussian_filter(noise, (0, 2, 2))).clip(0, 255).astype(np.uint8)

    def passed_on(picture):
        file = io.BytesIO()
        Image.fromarray(picture).resize((48, 48)).save(file, "JPEG", quality=70)
        return np.asarray(Image.open(file).resize((32, 32)))

    def records(some):
        return records_of(np.array(some)[:, None] / 255, kind="images")

    site = records([passed_on(picture) for picture in pictures[36:]])
    assert shared_records(records(pictures[:40]), site).rows.tolist() == [36, 37, 38, 39]
    assert shared_records(records(pictures[:36]), site) is None
