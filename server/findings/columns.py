"""Reporting what a member declares of its columns: their anomalies, and how they differ."""

import math
from typing import Final

from pydantic import JsonValue

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.spec import Column
from fedtally.common.protocol.column_shifts import DEVIATION_STEP, FRACTION_STEP
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings
from fedtally.server.findings.observations import observe
from fedtally.server.results.schema import Observation

_MIN_STEPS: Final = 2
_MIN_Z_SCORE: Final = 3.0
# That of a category which half of the rows have, and which no other exceeds.
_DEVIATION_OF_A_CATEGORY: Final = 0.5


def column_observations(profile: Profile, settings: Settings) -> list[Observation]:
    """Return an observation for each of a member's columns that is unlike the validation set's."""
    return [
        _odd_column(column, anomaly)
        for column, anomaly in zip(settings.data.columns, profile.oddities, strict=True)
        if anomaly != ColumnAnomaly.NONE
    ]


def _odd_column(column: Column, anomaly: ColumnAnomaly) -> Observation:
    numbers: dict[str, float] = {}
    if anomaly in (ColumnAnomaly.HIGH, ColumnAnomaly.LOW):
        numbers["validation_mean"] = column.mean
    elif anomaly == ColumnAnomaly.ZERO:
        numbers["value"] = 0
    return observe("odd-column", column=column.name, anomaly=anomaly.name.lower(), **numbers)


def column_differences(profile: Profile, settings: Settings, usual_rows: int) -> Observation | None:
    """Return the columns that lie clearly above or below the study's, the furthest first.

    `usual_rows` is the number of rows that the study's means and frequencies come from.
    """
    if not profile.column_shifts:
        return None
    error = math.sqrt(1 / profile.examples + 1 / usual_rows)
    found: list[tuple[float, dict[str, JsonValue]]] = []
    sent = zip(settings.data.columns, profile.column_shifts, profile.oddities, strict=True)
    for column, shift, anomaly in sent:
        is_category = shift.category < len(column.categories)
        size = round(abs(shift.steps) * (FRACTION_STEP if is_category else DEVIATION_STEP), 2)
        deviations = size / _DEVIATION_OF_A_CATEGORY if is_category else size
        if anomaly or abs(shift.steps) < _MIN_STEPS or deviations < _MIN_Z_SCORE * error:
            continue
        named = {"category": column.categories[shift.category]} if is_category else {}
        entry = {"column": column.name, **named, "is_higher": shift.steps > 0, "size": size}
        found.append((deviations, entry))
    found.sort(key=lambda each: -each[0])
    return observe("columns-differ", columns=[entry for _, entry in found]) if found else None
