"""Image files of every mode, size and orientation."""

import numpy as np
import pytest
from PIL import Image

from tests.unit.common.data.samples import EXPECTED, PIXELS, SPEC, describe, read, save_image


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        (Image.new("L", (5, 6), 102), "png"),
        (Image.new("LA", (5, 6), (102, 255)), "png"),
        (Image.new("RGB", (50, 31), (102,) * 3), "JPEG"),
        (Image.new("RGB", (5, 6), (102,) * 3).convert("P", dither=Image.Dither.NONE), "png"),
        (Image.new("RGBA", (5, 6), (102, 102, 102, 255)), "png"),
        (Image.new("CMYK", (5, 6), (153, 153, 153, 0)), "tif"),
        (Image.new("I;16", (9, 9), 102 * 257), "png"),
        (Image.new("I;16B", (5, 6), 102 * 257), "tif"),
        (Image.new("F", (5, 6), 0.4), "tif"),
    ],
)
def test_every_mode_and_size_gives_the_same_grey(tmp_path, image, suffix, channels):
    save_image(image, tmp_path / "0" / f"scan.{suffix}")
    inputs, _ = read(tmp_path, SPEC.model_copy(update={"shape": (channels, 6, 5)}))
    assert inputs == pytest.approx(np.full((1, channels, 6, 5), 0.4))


def test_a_16_bit_scan_in_which_zero_is_white(tmp_path):
    save_image(Image.new("I;16", (5, 6), 102 * 257), tmp_path / "0" / "a.tif", tiffinfo={262: 0})
    assert read(tmp_path)[0] == pytest.approx(np.full((1, 3, 6, 5), 0.6))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_images_are_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(Image.fromarray(np.rot90(PIXELS[0])), tmp_path / "0" / f"a.{suffix}", exif=exif)
    assert describe(tmp_path).shape == (3, 6, 5)
    assert read(tmp_path)[0] == pytest.approx(EXPECTED[:1])
