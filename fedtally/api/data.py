"""The forms in which a program can hand data over."""

from os import PathLike
from typing import Any

from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, Dataset

Location = str | PathLike[str]
AnyData = Location | tuple[ArrayLike, ArrayLike] | ArrayLike | Dataset[Any] | DataLoader[Any]
"""A path, inputs with labels, a DataFrame, inputs alone where no labels are needed, a dataset."""
