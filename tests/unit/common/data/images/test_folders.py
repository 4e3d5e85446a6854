"""Images in a folder for each class."""

import unicodedata

import pytest
from PIL import Image

from fedtally.common.data.examples import Description
from fedtally.common.data.images import decoding
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from tests.unit.common.data.samples import (
    EXPECTED,
    PIXELS,
    describe,
    read,
    save_image,
)


def test_class_folders_as_people_keep_them(tmp_path):
    spec = DataSettings(classes=("NA", "Zürich", "1", "rare"), input="images", shape=(3, 6, 5))
    decomposed = unicodedata.normalize("NFD", "zürich")
    for pixels, name in zip(
        PIXELS, ["na/a.png", f"{decomposed}/b.TIF", "1.0/c.png", "1.0/p/d.bmp"], strict=True
    ):
        save_image(Image.fromarray(pixels), tmp_path / name)
    for litter in ("rare", "__MACOSX/na", ".ipynb_checkpoints", "emptied"):
        (tmp_path / litter).mkdir(parents=True)
    for litter in (".DS_Store", "na/Thumbs.db", "na/._a.png", "__MACOSX/na/a.png"):
        (tmp_path / litter).write_text("litter")
    inputs, labels = read(tmp_path, spec)
    assert inputs == pytest.approx(EXPECTED)
    assert labels == [0, 1, 2, 2]


def test_class_folders_a_level_further_down(tmp_path):
    for name in ("train/0", "train/1", "test/0"):
        save_image(Image.fromarray(PIXELS[0]), tmp_path / name / "a.png")
    with pytest.raises(InputError, match="a level further down, in test and train"):
        read(tmp_path)


def test_a_study_takes_the_commonest_size_scaled_down_and_any_colour(tmp_path):
    for name, mode, size in [
        ("b/1", "L", (896, 448)),
        ("b/2", "L", (896, 448)),
        ("A/3", "RGB", (9, 9)),
    ]:
        save_image(Image.new(mode, size), tmp_path / f"{name}.png")
    assert describe(tmp_path) == Description("images", (3, 112, 224), ("A", "b"))


def test_bad_folders_name_the_file(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no examples"):
        read(tmp_path)
    save_image(Image.fromarray(PIXELS[0]), scan := tmp_path / "0" / "scan.png")
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "MAX_IMAGE_PIXELS", 29)
        with pytest.raises(InputError, match=r"scan\.png: it has more than 29 pixels"):
            read(tmp_path)
    scan.write_bytes(scan.read_bytes()[:70])
    with pytest.raises(InputError, match=r"scan\.png: it is damaged"):
        read(tmp_path)
    (tmp_path / "loose.png").touch()
    with pytest.raises(InputError, match=r"no class folder holds loose\.png"):
        read(tmp_path)
