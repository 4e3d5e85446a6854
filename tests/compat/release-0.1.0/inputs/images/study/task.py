"""The study's own code. Every member runs this file, so keep it self-contained.

`model` builds the preset that study.toml names, ready for the trained weights. To train a model of
your own, return it here, and set `name = "task:model"` under [model] in study.toml.
"""

from torch import nn

import fedtally


def model() -> nn.Module:
    return fedtally.preset("cnn", shape=(1, 8, 8), classes=4)
