import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from fedtally.common.data import npz
from fedtally.common.data.examples import Description, Hints
from fedtally.common.data.images import decoding
from fedtally.common.data.listing import list_sites
from fedtally.common.data.loading import describe_examples, read_examples
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.util import names

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 5, 3), dtype=np.uint8)
LABELS = np.array([2, 0, 2, 10])
EXPECTED = PIXELS.transpose(0, 3, 1, 2) / 255
SPEC = DataSettings(classes=("0", "1", "2", "10"), input="images", shape=(3, 6, 5))


def describe(path):
    return describe_examples(path, Hints())[0]


def read(path, spec=SPEC, split="train"):
    examples = read_examples(path, spec, split)
    return examples.inputs(np.arange(len(examples))), examples.labels.tolist()


@pytest.fixture
def archive(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "site.npz", **arrays)
        return tmp_path / "site.npz"

    return save


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"x": PIXELS, "y": LABELS, "ids": np.arange(4)},
        {"X": PIXELS.transpose(0, 3, 1, 2), "Y": LABELS.astype(np.float32)},
        {"train_images": PIXELS, "train_labels": LABELS[:, None], "val_images": PIXELS[:1]},
        {"x_train": PIXELS, "y_train": LABELS.astype(np.uint8)},
        {"images": PIXELS / 255, "labels": np.array(["2", " 0", "2.0", "10"])},
        {"images": (PIXELS / 255).astype(np.float32), "labels": LABELS.astype("S")},
        {"images": PIXELS.astype(np.uint16) * 257, "labels": LABELS},
        {"images": np.asfortranarray(PIXELS.astype(">i8")), "labels": LABELS},
    ],
)
def test_archives_as_people_save_them(archive, arrays):
    inputs, labels = read(archive(**arrays))
    assert inputs.dtype == np.float32
    assert inputs == pytest.approx(EXPECTED)
    assert labels == [2, 0, 2, 3]


def test_one_archive_can_hold_the_validation_and_test_sets(archive):
    path = archive(val_images=PIXELS, val_labels=LABELS, test_images=PIXELS[:1], test_labels=[1])
    assert describe(path).classes == ("0", "2", "10")
    assert read(path, split="test")[1] == [1]


@pytest.mark.parametrize(
    ("arrays", "kind", "shape"),
    [
        ({"images": PIXELS[..., 0]}, "images", (1, 6, 5)),
        ({"x": PIXELS}, "images", (3, 6, 5)),
        ({"x": np.zeros((4, 7), np.float16)}, "features", (7,)),
        ({"features": np.full((4, 7, 2), 900)}, "features", (7, 2)),
    ],
)
def test_the_validation_set_decides_the_input(archive, arrays, kind, shape):
    found = describe(path := archive(**arrays, labels=LABELS))
    assert (found.input, found.shape) == (kind, shape)
    assert read(path, DataSettings(**vars(found)))[0].shape == (4, *shape)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS, "labels": LABELS[:3]}, "4 examples and 3 labels"),
        (
            {"images": PIXELS, "labels": [0, 1, 2, 100]},
            "'100', in row 3 .* is not one .* Did you mean '10'",
        ),
        ({"images": PIXELS, "labels": [0, 1, 2, np.nan]}, "NaN or fractions"),
        ({"images": PIXELS, "labels": ["0", "1", "2", " "]}, "blank"),
        ({"images": PIXELS, "labels": np.eye(4)}, "one label an example"),
        ({"images": PIXELS, "labels": LABELS.astype(object)}, "plain arrays"),
        ({"images": PIXELS * 1.0, "labels": LABELS}, "outside 0 to 1"),
        ({"images": PIXELS - np.int16(9), "labels": LABELS}, "outside 0 to 255"),
        ({"images": PIXELS[:, :5], "labels": LABELS}, r"\[3, 5, 5\], and the study's have"),
        ({"images": PIXELS.reshape(4, -1), "labels": LABELS}, "not a stack of images"),
        ({"images": PIXELS.astype(str), "labels": LABELS}, "must hold numbers"),
        ({"images": PIXELS[:0], "labels": LABELS[:0]}, "no examples"),
        ({"arr_0": PIXELS, "arr_1": LABELS}, "exactly one array named images"),
        ({"images": PIXELS, "x": PIXELS, "labels": LABELS}, "exactly one array"),
    ],
)
def test_bad_archives_name_the_file_and_the_cause(archive, arrays, message):
    with pytest.raises(InputError, match=f"site.npz: .*{message}"):
        read(archive(**arrays))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_names_its_row(archive, dtype, value):
    features = np.zeros((4, 2), dtype)
    features[2, 1] = value
    spec = DataSettings(classes=SPEC.classes, input="features", shape=(2,))
    with pytest.raises(InputError, match="NaN or infinite in row 2 "):
        read(archive(features=features, labels=LABELS), spec)


def test_a_truncated_archive(archive):
    path = archive(images=PIXELS, labels=LABELS)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="can't read it"):
        read(path)


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(archive, monkeypatch):
    path = archive(images=PIXELS, labels=LABELS)
    monkeypatch.setattr(npz, "MAX_UNPACKED_BYTES", 100)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(path)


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


def test_class_folders_a_level_further_down(tmp_path):
    for name in ("train/0", "train/1", "test/0"):
        save_image(Image.fromarray(PIXELS[0]), tmp_path / name / "a.png")
    with pytest.raises(InputError, match="a level further down, in test and train"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_images_are_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(Image.fromarray(np.rot90(PIXELS[0])), tmp_path / "0" / f"a.{suffix}", exif=exif)
    assert describe(tmp_path).shape == (3, 6, 5)
    assert read(tmp_path)[0] == pytest.approx(EXPECTED[:1])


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


def test_members_are_named_by_their_entries(tmp_path):
    for folder in ("St. Mary's <Nord>", "__MACOSX"):
        (tmp_path / folder).mkdir()
    for file in (unicodedata.normalize("NFD", "Zürich.npz"), "v1.2.npz", ".DS_Store", "._a.npz"):
        (tmp_path / file).touch()
    assert list(list_sites(tmp_path)) == ["St. Mary's <Nord>", "Zürich", "v1.2"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no sites"),
        (["a.npz", "A .npz"], "the same member"),
        (["a\x1b[2J.npz"], "not a printable name"),
        (["a.npz", "b.npz", "c.npz"], "the limit is 2"),
    ],
)
def test_bad_sets_of_sites(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(names, "MAX_MEMBERS", 2)
    for file in files:
        (tmp_path / file).touch()
    with pytest.raises(InputError, match=message):
        list_sites(tmp_path)
