"""Volumes that would be read as flat images."""

import numpy as np
import pytest
from PIL import Image

from fedtally.common.data.examples import Hints, InMemoryData
from fedtally.common.data.spec import DataSettings
from fedtally.common.study.drafting import draft_study
from tests.support.clinic import check


def notes_on(shape, dtype=np.uint8, **hints):
    data = InMemoryData("scans", (np.zeros((4, *shape), dtype), [0, 1, 0, 1]))
    return " ".join(draft_study(data, None, Hints(**hints), None).notes)


@pytest.mark.parametrize("shape", [(12, 32, 32), (32, 32, 12)])
def test_an_axis_that_is_read_as_channels_is_noted(shape):
    assert "read as 12 channels of a flat image of 32 x 32" in notes_on(shape)
    assert "they need a model of your own" in notes_on(shape)


def test_pictures_and_arrays_for_a_model_of_ones_own_are_not():
    assert notes_on((32, 32, 4)) == notes_on((32, 32)) == ""
    assert notes_on((12, 32, 32), np.float32, keep_floats=True) == ""


def test_the_slices_of_a_tiff_are_noted(tmp_path):
    (tmp_path / "0").mkdir()
    spec = DataSettings(classes=("0", "1"), input="images", shape=(1, 2, 2))
    first, *others = (Image.new("L", (2, 2), grey) for grey in (10, 20, 30))
    first.save(tmp_path / "0" / "flat.tif")
    assert check(tmp_path, spec).notes == []
    first.save(tmp_path / "0" / "head.tif", save_all=True, append_images=others)
    assert "only the first page is read" in check(tmp_path, spec).notes[0]
