"""NumPy archives, and the arrays in them."""

import zipfile

import numpy as np
import pytest

from fedtally.common.data import npz
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from tests.unit.common.data.samples import (
    EXPECTED,
    LABELS,
    PIXELS,
    SPEC,
    describe,
    read,
    spec_of,
)


@pytest.fixture
def archive(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "site.npz", **arrays)
        return tmp_path / "site.npz"

    return save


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
    assert read(path, spec_of(found))[0].shape == (4, *shape)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS, "labels": LABELS[:3]}, "4 examples and 3 labels"),
        (
            {"images": PIXELS, "labels": [0, 1, 2, 100]},
            r"'100', in row 3 .* is not one .* and 10\)\. Relabel",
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
