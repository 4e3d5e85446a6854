"""Decoding one image file, or one mask, into the study's shape."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_IMAGE_PIXELS
from fedtally.common.util.arrays import Floats

# Only these are opened, since Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm")
# The EXIF orientations that swap height and width.
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_PHOTOMETRIC = ExifTags.Base.PhotometricInterpretation


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Open an image, and raise an `InputError` if it is too large or damaged."""
    too_large = InputError(f"{path}: it has more than {MAX_IMAGE_PIXELS:,} pixels. Scale it down.")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path}: it is damaged or not an image ({error}). Replace or remove it."
        ) from error


def image_shape(path: Path) -> tuple[int, int, int]:
    """Return an image's channels, height and width, once it is turned upright."""
    with _opened(path) as image:
        channels = 1 if Image.getmodebase(image.mode) == "L" else 3
        if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS:
            ImageOps.exif_transpose(image, in_place=True)
        return channels, image.height, image.width


def has_further_pages(path: Path) -> bool:
    """Tell whether a file holds more than one image, as a volume's slices or a film's frames."""
    with _opened(path) as image:
        return bool(getattr(image, "is_animated", False))


def decode_image(path: Path, shape: tuple[int, ...], bits: int = 16) -> Floats:
    """Return an image upright, resized to `shape` (channels, height, width), and in [0, 1].

    `bits` is how many of a 16-bit file's bits hold data.
    """
    channels, height, width = shape
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
            white = 1 if image.mode == "F" else 2**bits - 1
            levels = np.asarray(image).astype(np.float32)
            if image.mode != "F" and white < levels.max() < 2**16:
                raise InputError(
                    f"{path}: its values reach {levels.max():.0f}, which is more than bits = "
                    f"{bits} in site.toml allows. Raise that, or save all the images alike."
                )
            # As in many X-rays. Pillow reverses only images of up to 8 bits.
            zero_is_white = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
            picture = Image.fromarray(white - levels if zero_is_white else levels)
        else:
            white = 255
            with_alpha = image.convert("RGBA") if image.mode == "P" else image
            picture = with_alpha.convert("L" if channels == 1 else "RGB")
        resized = picture.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(resized, dtype=np.float32)) / np.float32(white)
    if not (pixels.min() >= 0 and pixels.max() <= 1 + 1e-5):
        raise InputError(f"{path}: its values lie outside 0 to {white}. Save it with 8 or 16 bits.")
    return np.broadcast_to(pixels.transpose(2, 0, 1), shape)


def decode_mask(path: Path, image_size: tuple[int, ...], size: tuple[int, ...]) -> NDArray[Any]:
    """Return a mask's values upright, resized by the nearest neighbour to `size` (height, width).

    A palette's values are its indices. The file must have the size of its image.
    """
    height, width = size
    with _opened(path) as mask:
        if mask.format in ("JPEG", "MPO"):
            raise InputError(f"{path}: JPEG blurs a mask's values. Save it as PNG.")
        if getattr(mask, "n_frames", 1) > 1:
            raise InputError(f"{path}: it holds several slices. Save volumes in an .npz file.")
        ImageOps.exif_transpose(mask, in_place=True)
        if (mask.height, mask.width) != image_size:
            raise InputError(
                f"{path}: it is {mask.width} x {mask.height} pixels, and its image is "
                f"{image_size[1]} x {image_size[0]}. Save the mask at its image's size."
            )
        bands = mask.getbands()
        values = np.atleast_3d(np.asarray(mask.resize((width, height), Image.Resampling.NEAREST)))
    colours = values[:, :, [band != "A" for band in bands]]
    if (colours != colours[:, :, :1]).any():
        raise InputError(
            f"{path}: it is in colour. Save it in grey or with a palette, with each pixel's value "
            "its class's number."
        )
    return colours[:, :, 0]
