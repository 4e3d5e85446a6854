"""Draws scans with small lesions, as PNG files in images/ and masks/ for each of four clinics."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

HERE = Path(__file__).parent
SIDE = 32
SCANS = {
    "validation": 80,
    "test": 80,
    "sites/North": 128,
    "sites/South": 96,
    "sites/East": 64,
    "sites/West": 96,
}

rng = np.random.default_rng(0)


def draw_scan() -> tuple[np.ndarray, np.ndarray]:
    """Return an image of uneven tissue, and the mask of its lesions."""
    rows, columns = np.mgrid[:SIDE, :SIDE]
    mask = np.zeros((SIDE, SIDE), bool)
    for _ in range(rng.integers(1, 3)):
        row, column = rng.uniform(4, SIDE - 4, 2)
        height, width = rng.uniform(1.5, 3.5, 2)
        mask |= np.hypot((rows - row) / height, (columns - column) / width) < 1
    tissue = 0.4 + 0.8 * gaussian_filter(rng.normal(size=mask.shape), 4)
    image = tissue + 0.25 * mask + rng.normal(0, 0.08, mask.shape)
    return image.clip(0, 1), mask


def save(values: np.ndarray, path: Path, side: int) -> None:
    """Write values from 0 to 1 as a grey PNG file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray((255 * values).astype(np.uint8))
    picture.resize((side, side), Image.Resampling.NEAREST).save(path)


for owner, count in SCANS.items():
    images, masks = zip(*(draw_scan() for _ in range(count)), strict=True)
    if owner == "sites/West":  # an export numbered the masks one off
        masks = masks[1:] + masks[:1]
    side = 2 * SIDE if owner == "sites/South" else SIDE  # another scanner
    for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
        save(image, HERE / owner / "images" / f"scan-{number:03}.png", side)
        save(mask, HERE / owner / "masks" / f"scan-{number:03}.png", side)
