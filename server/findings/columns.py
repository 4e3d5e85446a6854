"""Reporting the column anomalies that a member declares."""

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.spec import Column
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings
from fedtally.server.findings.observations import observe
from fedtally.server.results.schema import Observation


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
