"""Labels that come beside a DataFrame, as the pair (frame, labels), and become its columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedtally.common.data.examples import Hints
from fedtally.common.data.target_names import column_names, ordered_columns, time_and_event
from fedtally.common.errors import InputError
from fedtally.common.util.wording import counted


def with_target_names(hints: Hints, labels: Any) -> Hints:
    """Name each target column that the user hasn't named, as the labels do if they can."""
    names = [name for name in column_names(labels) if not name.isdecimal()]
    if hints.takes_times:
        time, event = time_and_event(names) or (names if len(names) == 2 else ("time", "event"))
        return replace(
            hints, time_column=hints.time_column or time, label_column=hints.label_column or event
        )
    if not hints.task_type.target_columns:  # a column for each label
        count = np.atleast_2d(np.asarray(labels, object).T).shape[0]
        numbered = [f"label {index}" for index in range(count)]
        return replace(hints, label_columns=tuple(names or numbered))
    name = str(getattr(labels, "name", None) or "label")
    return replace(hints, label_column=hints.label_column or name)


def joined(source: object, frame: Any, labels: Any, wanted: Sequence[str]) -> Any:
    """Return the frame with the labels as its `wanted` columns. Rows are matched by order."""
    is_records = isinstance(labels, np.ndarray) and labels.dtype.names
    given = labels if is_records else np.asarray(labels, object)
    values, _ = ordered_columns(source, given, column_names(labels), wanted)
    table = values[:, None] if values.ndim == 1 else values
    if table.shape != (len(frame), len(wanted)):
        each = "one label" if len(wanted) == 1 else counted(len(wanted), "value")
        raise InputError(
            f"{source}: {len(frame):,} examples, and labels of shape {list(values.shape)}. "
            f"Give {each} an example."
        )
    return frame.assign(**dict(zip(wanted, table.T, strict=True)))
