import struct

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from fedtally.bench.public_data import load_pools
from fedtally.common.errors import InputError
from tests.support.consortium import fedtally
from tests.unit.bench.digits import PIXELS

pytestmark = pytest.mark.patient


def test_class_folders_and_stanfords_layout(tmp_path):
    def save(path, grey):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64), (grey,) * 3).save(path, "PNG")

    root = tmp_path / "tiny-imagenet-200"
    for number in range(52):
        save(root / f"train/n{number:02}/images/a.JPEG", number)
        (root / f"train/n{number:02}/boxes.txt").touch()
    for name in "abc":
        save(root / f"val/images/{name}.JPEG", ord(name))
    (root / "val/val_annotations.txt").write_text(
        "a.JPEG\tn07\t0\nb.JPEG\tn51\t0\nc.JPEG\tn02\t0\n"
    )
    train, test = load_pools("tiny-imagenet", tmp_path, download=False)
    assert train.images(np.arange(50), (3, 1, 1))[:, 0, 0, 0].tolist() == train.labels.tolist()
    assert (test.labels.tolist(), test.images(np.arange(2), (1, 1, 1)).ravel().tolist()) == (
        [7, 2],
        [97, 99],
    )

    for split, grey in (("train", 1), ("test", 2)):
        save(tmp_path / f"cifar10/{split}/cat/0.jpg", grey)
    assert [p.image(0, (1, 1, 1)).item() for p in load_pools("cifar10", tmp_path, False)] == [1, 2]


def test_nothing_is_downloaded_unless_asked(tmp_path, monkeypatch):
    def fetch(dataset):
        (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True, exist_ok=True)
        for split in ("train", "t10k"):
            header = struct.pack(">4I", 2051, 3, 8, 8)
            (raw / f"{split}-images-idx3-ubyte").write_bytes(header + PIXELS[:3].tobytes())
            (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I3B", 2049, 3, 0, 1, 2))

    monkeypatch.setattr(datasets.MNIST, "download", fetch)
    monkeypatch.delattr(datasets.CIFAR10, "download")
    monkeypatch.delattr(datasets.utils, "download_and_extract_archive")
    for name in ("mnist", "cifar10", "tiny-imagenet"):
        with pytest.raises(InputError, match="--download fetches it"):
            load_pools(name, tmp_path, download=False)
    for download in (True, False):
        train, _ = load_pools("mnist", tmp_path, download)
        assert np.array_equal(train.images(np.arange(3), (1, 8, 8))[:, 0], PIXELS[:3])


def test_images_in_another_layout_or_none_at_all_are_refused(tmp_path):
    arrays = {"images": np.zeros((4, 3, 8, 8), np.uint8), "labels": np.arange(4)}
    named = {f"{split}_{key}": a for split in ("train", "test") for key, a in arrays.items()}
    np.savez(tmp_path / "cifar10.npz", **named)
    (tmp_path / "mnist/train").mkdir(parents=True)
    for name, message in (("cifar10", "height x width x 3"), ("mnist", "a folder of images")):
        result = fedtally(
            "bench", "methods", "--paper", name, "--data", tmp_path, "--out", tmp_path
        )
        assert (result.exit_code, message in result.output) == (2, True)
