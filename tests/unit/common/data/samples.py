"""Four small images with their labels, and short ways to describe and read data."""

import numpy as np

from fedtally.common.data.examples import Hints
from fedtally.common.data.loading import describe_examples, read_examples
from fedtally.common.data.spec import DataSettings

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 5, 3), dtype=np.uint8)
LABELS = np.array([2, 0, 2, 10])
EXPECTED = PIXELS.transpose(0, 3, 1, 2) / 255
SPEC = DataSettings(classes=("0", "1", "2", "10"), input="images", shape=(3, 6, 5))


def describe(path):
    return describe_examples(path, Hints())[0]


def spec_of(found):
    """Return the data settings of a classification study, from its validation set's description."""
    names = ("input", "shape", "classes", "label_column", "columns")
    return DataSettings(**{name: getattr(found, name) for name in names})


def read(path, spec=SPEC, split="train"):
    examples = read_examples(path, spec, split)
    return examples.inputs(np.arange(len(examples))), examples.labels.tolist()


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
