"""Folders of images/ and masks/."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fedtally.common.data.examples import Hints
from fedtally.common.data.loading import check_examples, describe_examples, read_examples
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from tests.unit.common.data.samples import EXPECTED, PIXELS, SPEC, read, save_image

MASKS = np.random.default_rng(0).integers(3, size=(4, 6, 5), dtype=np.uint8)
THREE = DataSettings(task="segmentation", classes=("0", "1", "2"), input="images", shape=(3, 6, 5))


def with_palette(mask):
    picture = Image.fromarray(mask)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return picture


def lay_out(folder, masks=MASKS, picture=Image.fromarray, name="masks/{}.png"):
    for number, (pixels, mask) in enumerate(zip(PIXELS, masks, strict=True)):
        save_image(Image.fromarray(pixels), folder / f"images/scan{number}.png")
        save_image(picture(mask), folder / name.format(f"scan{number}"))
    return folder


@pytest.mark.parametrize(
    ("picture", "name"),
    [
        (Image.fromarray, "masks/{}.png"),
        (with_palette, "Masks/{}_mask.PNG"),
        (lambda mask: Image.fromarray(mask).convert("RGBA"), "masks/{}_segmentation.png"),
        (lambda mask: Image.fromarray(mask.astype(np.uint16)), "masks/{}.tif"),
    ],
)
def test_masks_as_people_save_them(tmp_path, picture, name):
    lay_out(tmp_path, MASKS, picture, name)
    (tmp_path / "metadata.csv").write_text("scan,age\nscan0,61\n")
    found, _ = describe_examples(tmp_path, Hints(task="segmentation"))
    assert (found.shape, found.classes) == (THREE.shape, THREE.classes)
    inputs, masks = read(tmp_path, THREE)
    assert inputs == pytest.approx(EXPECTED)
    assert masks == MASKS.tolist()


@pytest.mark.parametrize("masks", [MASKS > 0, (MASKS > 0) * np.uint8(255)])
def test_black_and_white_are_0_and_1(tmp_path, masks):
    spec = THREE.model_copy(update={"classes": ("0", "1")})
    assert read(lay_out(tmp_path, masks), spec)[1] == (MASKS > 0).tolist()


def test_resizing_makes_no_new_values(tmp_path):
    spec = THREE.model_copy(update={"shape": (3, 12, 10)})
    masks = np.where(MASKS == 1, 0, MASKS)
    assert read(lay_out(tmp_path, masks), spec)[1] == masks.repeat(2, 1).repeat(2, 2).tolist()


def test_predicting_reads_the_images_alone(tmp_path):
    def unlabelled(path):
        examples = read_examples(path, THREE, "test", labelled=False)
        return examples.inputs(np.arange(len(examples)))

    assert unlabelled(lay_out(tmp_path)) == pytest.approx(EXPECTED)
    shutil.rmtree(tmp_path / "masks")
    assert unlabelled(tmp_path) == pytest.approx(EXPECTED)
    assert unlabelled(tmp_path / "images") == pytest.approx(EXPECTED)
    with pytest.raises(InputError, match=r"lay files out as .*masks/NAME.png"):
        read(tmp_path, THREE)


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        (MASKS[0], "scan9.png", "no mask for images/scan2.png"),
        (MASKS[0], "scan9.png", "no image for masks/scan9.png"),
        (MASKS[0], "scan1.tif", "masks/scan1.png and masks/scan1.tif have the same name"),
        (MASKS[0].T, "scan2.png", "scan2.png: it is 6 x 5 pixels, and its image is 5 x 6"),
        (MASKS[0] * 4, "scan2.png", "hold 4 and 8, in masks/scan2.png, and the study's classes"),
        (MASKS[0], "scan2.jpg", "scan2.jpg: JPEG blurs"),
        (PIXELS[0], "scan2.png", "scan2.png: it is in colour"),
    ],
)
def test_a_bad_mask_is_named(tmp_path, values, name, message):
    (lay_out(tmp_path) / "masks/scan2.png").unlink()
    save_image(Image.fromarray(values), tmp_path / "masks" / name)
    assert message in "\n".join(check_examples(tmp_path, THREE, "train").faults)


def test_masks_without_the_task_get_a_note(tmp_path):
    _, [note] = describe_examples(lay_out(tmp_path), Hints())
    assert "--task segmentation" in note


def test_class_folders_serve_no_other_task(tmp_path):
    for name in ("1", "2"):
        save_image(Image.fromarray(PIXELS[0]), tmp_path / name / "a.png")
    message = "can only give each image one class, and the task is regression"
    with pytest.raises(InputError, match=message):
        describe_examples(tmp_path, Hints(task="regression"))
    with pytest.raises(InputError, match=message):
        read(tmp_path, SPEC.model_copy(update={"task": "regression", "classes": ()}))


def test_another_patients_mask_of_the_same_name_is_no_match(tmp_path):
    for file in ("images/p1/scan", "masks/p2/scan", "images/p3/scan", "masks/p3/scan"):
        (tmp_path / file).parent.mkdir(parents=True)
        Image.new("L", (2, 2), 1).save(tmp_path / f"{file}.png")
    spec = DataSettings(task="segmentation", classes=("0", "1"), input="images", shape=(1, 2, 2))
    faults = check_examples(tmp_path, spec, "train").faults
    assert "no mask for images/p1/scan.png" in faults[0]
    assert "no image for masks/p2/scan.png" in faults[1]
