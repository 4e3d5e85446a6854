"""Writes scikit-learn's handwritten digits as image files, in a folder for each class."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
OWNERS = ("validation", "test", "sites/North", "sites/South", "sites/East", "sites/West")

digits = load_digits()
rng = np.random.default_rng(0)
for number, row in enumerate(rng.permutation(len(digits.target))):
    owner = OWNERS[number % len(OWNERS)]
    label = digits.target[row]
    image = Image.fromarray(np.round(digits.images[row] * 255 / 16).astype(np.uint8))
    if owner == "sites/South":  # another scanner: larger, and in colour
        image = image.resize((32, 32), Image.Resampling.LANCZOS).convert("RGB")
    if owner == "sites/West" and label in (3, 8):  # two folders got each other's name
        label = 11 - label
    folder = HERE / owner / str(label)
    folder.mkdir(parents=True, exist_ok=True)
    suffix = "jpg" if image.mode == "RGB" else "png"
    image.save(folder / f"{number}.{suffix}")
