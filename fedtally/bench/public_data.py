"""MNIST, CIFAR-10 and Tiny-ImageNet, from a folder that the user names."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedtally.common.data.images.decoding import IMAGE_SUFFIXES, decode_image
from fedtally.common.data.listing import entries, files_below
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Integers

_TINY_IMAGENET_URL: Final = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
_TINY_IMAGENET_CLASSES: Final = 50
_FOLDERS: Final = {
    "mnist": ("mnist",),
    "cifar10": ("cifar10",),
    "tiny-imagenet": ("tiny-imagenet", "tiny-imagenet-50", "tiny-imagenet-200"),
}


@dataclass(frozen=True)
class Pool:
    """One split of a data set: its labels, and a way to read each image."""

    labels: Integers
    image: Callable[[int, tuple[int, ...]], NDArray[np.uint8]]
    """From a row and a shape to that image, channels first. Only images in use are decoded."""

    def images(self, rows: Integers, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """Return these rows' images, resized, as rows x channels x height x width."""
        return np.array([self.image(row, shape) for row in rows.tolist()])


def load_pools(dataset: str, folder: Path, download: bool) -> tuple[Pool, Pool]:
    """Return a data set's training and test images. Nothing is fetched unless `download` is set."""
    archive = folder / f"{dataset}.npz"
    if archive.is_file():
        return _from_archive(archive)
    for name in _FOLDERS[dataset]:
        if (folder / name / "train").is_dir():
            return _from_class_folders(folder / name)
    try:
        return _from_torchvision(dataset, folder, download)
    except (OSError, RuntimeError) as error:
        fix = f"Downloading failed ({error})." if download else "--download fetches it."
        raise InputError(
            f"{folder}: it has no {dataset}.npz, no {dataset}/train and {dataset}/test of class "
            f"folders, and not torchvision's files. {fix}"
        ) from error


def _from_archive(path: Path) -> tuple[Pool, Pool]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            train = _of_arrays(arrays["train_images"], arrays["train_labels"])
            test = _of_arrays(arrays["test_images"], arrays["test_labels"])
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(
            f"{path}: it must hold train_images, train_labels, test_images and test_labels, with "
            f"images as uint8 ({error})."
        ) from error
    return train, test


def _from_torchvision(dataset: str, folder: Path, download: bool) -> tuple[Pool, Pool]:
    from torchvision import datasets

    if dataset == "tiny-imagenet":
        if not download:
            raise FileNotFoundError
        datasets.utils.download_and_extract_archive(_TINY_IMAGENET_URL, folder)
        return _from_class_folders(folder / "tiny-imagenet-200")
    source = datasets.MNIST if dataset == "mnist" else datasets.CIFAR10
    train = source(folder, train=True, download=download)
    test = source(folder, train=False, download=download)
    return _of_arrays(train.data, train.targets), _of_arrays(test.data, test.targets)


def _of_arrays(images: Any, labels: Any) -> Pool:
    pixels = np.asarray(images)
    _, classes = np.unique(np.ravel(labels), return_inverse=True)
    if pixels.dtype != np.uint8 or not 0 < len(pixels) == len(classes):
        raise ValueError("there must be one uint8 image a label")
    if not (pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[3] == 3)):
        raise ValueError("each image must be height x width, or height x width x 3")

    def image(row: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        picture = Image.fromarray(pixels[row]).convert("L" if shape[0] == 1 else "RGB")
        resized = picture.resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(resized, np.uint8)).transpose(2, 0, 1)

    return Pool(classes, image)


def _from_class_folders(root: Path) -> tuple[Pool, Pool]:
    names = [entry.name for entry in entries(root / "train") if entry.is_dir()]
    names = names[:_TINY_IMAGENET_CLASSES]  # as many as the paper takes

    def listed(split: str) -> list[tuple[Path, int]]:
        folders = {root / split / name: label for label, name in enumerate(names)}
        return [
            (folder / file, label)
            for folder, label in folders.items()
            for file in files_below(folder)
            if file.lower().endswith(IMAGE_SUFFIXES)
        ]

    # Stanford's test images have no labels, and its validation images have a list of them.
    annotations = root / "val" / "val_annotations.txt"
    if annotations.is_file():
        rows = (line.split("\t") for line in annotations.read_text().splitlines())
        images = root / "val" / "images"
        test = [(images / file, names.index(name)) for file, name, *_ in rows if name in names]
    else:
        test = listed("test")
    train = listed("train")
    if not (train and test):
        raise InputError(f"{root}: train and test must each hold a folder of images a class.")
    return _of_files(train), _of_files(test)


def _of_files(files: list[tuple[Path, int]]) -> Pool:
    def image(row: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        return np.round(255 * decode_image(files[row][0], shape)).astype(np.uint8)

    return Pool(np.array([label for _, label in files]), image)
