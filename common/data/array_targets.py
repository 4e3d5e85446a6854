"""An array of targets, as a task type reads it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics, class_indices, rows_in_words
from fedtally.common.data.labels import class_names
from fedtally.common.data.masks import mask_classes, mask_indices
from fedtally.common.data.strays import TARGET_ADVICE, find_strays, strays_in_words
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.wording import counted

FROM_0: Final = "(counting from 0)"


def _numbered(rows: Integers) -> str:
    return f"{rows_in_words(rows)} {FROM_0}"


@dataclass(frozen=True)
class ArrayColumn:
    """One column of an array of targets: a `TargetColumn`."""

    source: object
    name: str
    values: NDArray[Any]
    diagnostics: Diagnostics

    def classes(self) -> tuple[str, ...]:
        """Return the distinct classes that the values name."""
        spellings, _ = self._distinct()
        return class_names(label for label in spellings if label.strip())

    def class_indices(self, classes: Sequence[str]) -> Integers:
        """Return each value's index among `classes`."""
        spellings, codes = self._distinct()

        def where(spelling: int) -> str:
            return _numbered(np.flatnonzero(codes == spelling))

        return class_indices(spellings, classes, self.source, where, self.diagnostics)[codes]

    def numbers(self) -> Floats:
        """Return the values, which must all be finite."""
        numbers = self._as_floats()
        self.refuse(
            ~np.isfinite(numbers),
            "a target is NaN or infinite",
            "Fill it in, or remove the example.",
        )
        if (is_stray := find_strays(np.where(np.isfinite(numbers), numbers, np.nan))).any():
            self.diagnostics.notes.append(
                f"{self.source}: its target has {strays_in_words(numbers, is_stray)}. "
                f"{TARGET_ADVICE}"
            )
        return numbers

    def flags(self, *, allow_missing: bool) -> Floats:
        """Return the values, which must be 1 or 0, or NaN if that is allowed."""
        flags = self._as_floats()
        is_valid = np.isin(flags, (0, 1)) | (np.isnan(flags) & allow_missing)
        fix = "Use NaN for one that is missing." if allow_missing else "Correct or remove it."
        self.refuse(~is_valid, f"column {self.name} of the labels is neither 1 nor 0", fix)
        return flags

    def refuse(self, rows: Booleans, problem: str, fix: str) -> None:
        """Record a fault if any of `rows` is true."""
        if rows.any():
            where = _numbered(np.flatnonzero(rows))
            self.diagnostics.faults.append(f"{self.source}: {problem} in {where}. {fix}")

    def _as_floats(self) -> Floats:
        try:
            return self.values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.source}: its labels must be numbers for this task.") from error

    def _distinct(self) -> tuple[list[str], Integers]:
        """Return the distinct labels as text, and each example's index among them."""
        labels = self.values
        if (
            labels.dtype.kind == "f"
            and not (np.isfinite(labels) & (labels == labels.round())).all()
        ):
            raise InputError(
                f"{self.source}: some labels are NaN or fractions. A label names a class. To "
                "predict a quantity, start the study with --task regression."
            )
        if labels.dtype.kind == "O":
            from pandas import isna

            labels = np.where(isna(labels), "", labels).astype(str)
        distinct, codes = np.unique(labels, return_inverse=True)
        try:
            texts = [x.decode() if isinstance(x, bytes) else str(x) for x in distinct.tolist()]
        except UnicodeDecodeError as error:
            raise InputError(
                f"{self.source}: its labels are not UTF-8. Save them as strings."
            ) from error
        return texts, codes


@dataclass(frozen=True)
class ArrayTargets:
    """An array with a row of targets for each example: `RawTargets`."""

    source: object
    values: NDArray[Any]
    diagnostics: Diagnostics
    where: Callable[[Integers], str] = _numbered
    """Names some of the masks in a fault."""
    names: Sequence[str] = ()
    """Of the columns, if they came with any."""

    def columns(self, count: int | None) -> list[ArrayColumn]:
        """Return the array's columns, of which there must be `count`."""
        table = self.values[:, None] if self.values.ndim == 1 else self.values
        if table.ndim != 2 or count not in (None, table.shape[1]):
            wanted = "one label" if count == 1 else counted(count, "value") if count else "a row"
            task = "--task segmentation" if table.ndim > 2 else "another --task"
            raise InputError(
                f"{self.source}: its labels have the shape {list(self.values.shape)}. Give "
                f"{wanted} an example, or start the study with {task}."
            )
        names = self.names or [str(index) for index in range(table.shape[1])]
        return [
            ArrayColumn(self.source, name, column, self.diagnostics)
            for name, column in zip(names, table.T, strict=True)
        ]

    def mask_classes(self) -> tuple[str, ...]:
        """Return the distinct classes that the pixels of the masks name."""
        return mask_classes(self.source, self.values)

    def masks(self, classes: Sequence[str]) -> Integers:
        """Return each pixel's index among `classes`."""
        return mask_indices(self.source, self.values, classes, self.where, self.diagnostics)
