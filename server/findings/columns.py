"""Reporting what a member declares of its columns: their anomalies, and how they differ."""

import math
from collections.abc import Iterator
from typing import Final

from pydantic import JsonValue

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.spec import Column
from fedtally.common.protocol.column_shifts import DEVIATION_STEP, FRACTION_STEP, ColumnShift
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings
from fedtally.server.findings.observations import observe, to_nearest_five_percent
from fedtally.server.results.schema import Observation

_MIN_STEPS: Final = 2
_MIN_Z_SCORE: Final = 3.0
# That of a category which half of the rows have, and which no other exceeds.
_DEVIATION_OF_A_CATEGORY: Final = 0.5


def column_observations(profile: Profile, settings: Settings) -> list[Observation]:
    """Return an observation for each of a member's columns that looks broken."""
    return [
        _odd_column(column, anomaly)
        for column, anomaly in zip(settings.data.columns, profile.oddities, strict=True)
        if anomaly not in (ColumnAnomaly.NONE, ColumnAnomaly.OFTEN_MISSING)
    ]


def _odd_column(column: Column, anomaly: ColumnAnomaly) -> Observation:
    numbers: dict[str, float] = {}
    if anomaly in (ColumnAnomaly.HIGH, ColumnAnomaly.LOW):
        numbers["validation_mean"] = column.mean
    elif anomaly == ColumnAnomaly.ZERO:
        numbers["value"] = 0
    return observe("odd-column", column=column.name, anomaly=anomaly.name.lower(), **numbers)


def often_missing(profile: Profile, settings: Settings) -> Iterator[Observation]:
    """Yield one observation of the columns that a member lacks far more often than the study."""
    sent = zip(settings.data.columns, profile.oddities, strict=True)
    if names := [column.name for column, anomaly in sent if anomaly == ColumnAnomaly.OFTEN_MISSING]:
        yield observe("often-missing", columns=names)


def column_differences(
    profile: Profile, settings: Settings, usual_rows: int
) -> Iterator[Observation]:
    """Yield one observation of the sound columns that lie clearly above or below the study's.

    `usual_rows` is the number of rows that the study's means and frequencies come from.
    """
    if not profile.column_shifts:
        return
    chance = _MIN_Z_SCORE * math.sqrt(1 / profile.examples + 1 / usual_rows)
    sent = zip(settings.data.columns, profile.column_shifts, profile.oddities, strict=True)
    differing = [
        (column, shift)
        for column, shift, anomaly in sent
        if not anomaly and abs(shift.steps) >= _MIN_STEPS and _deviations(column, shift) >= chance
    ]
    differing.sort(key=lambda each: -_deviations(*each))
    if differing:
        yield observe("columns-differ", columns=[_difference(*each) for each in differing])


def _deviations(column: Column, shift: ColumnShift) -> float:
    step = FRACTION_STEP / _DEVIATION_OF_A_CATEGORY if column.categories else DEVIATION_STEP
    return abs(shift.steps) * step


def _difference(column: Column, shift: ColumnShift) -> dict[str, JsonValue]:
    """Describe a shift: as a fraction of the rows for a category or a flag, or in deviations."""
    entry: dict[str, JsonValue] = {"column": column.name, "is_higher": shift.steps > 0}
    if shift.category < len(column.categories):
        size = to_nearest_five_percent(abs(shift.steps) * FRACTION_STEP)
        return entry | {"category": column.categories[shift.category], "size": size}
    size = _deviations(column, shift)
    if column.is_flag and (fraction := to_nearest_five_percent(size * column.deviation)):
        return entry | {"category": "1", "size": fraction}
    return entry | {"size": size}
