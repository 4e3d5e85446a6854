"""Comparing a site's column with the study's. See "What check compares" in docs/values.md."""

import math
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import rows_in_words
from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.missing import looks_like_a_code
from fedtally.common.data.spec import MAX_CAP, Column
from fedtally.common.data.strays import (
    commonest,
    find_strays,
    find_two_scales,
    plain,
    strays_in_words,
    two_scales_in_words,
)
from fedtally.common.data.tabular.site_file import missing_code_hint
from fedtally.common.util.arrays import Booleans, Floats, Integers

MIN_VALUES_TO_JUDGE: Final = 10
_ANOMALOUS_Z_SCORE: Final = 3
_SIGNIFICANCE: Final = 1e-3
_MIN_MEDIAN_FACTOR: Final = 6
_MIN_SIZE_FACTOR: Final = 4
# Fewer strays than either do little once capped, and to report them would describe single records.
_MIN_STRAYS: Final = 5
_MIN_STRAY_FRACTION: Final = 0.01
_MANY_CAPPED: Final = 0.05
_MANY_MORE: Final = 0.2  # of the rows: missing, or of an unknown category


class Remark(NamedTuple):
    """Something that is odd about a column."""

    anomaly: ColumnAnomaly
    """What the coordinator may learn of it."""
    words: str
    """For the site alone: a sentence that starts with "column", and may name values."""


def remarks_on_numbers(values: Floats, column: Column, row_numbers: Integers) -> Iterator[Remark]:
    """Yield what is odd about a column of numbers, the gravest first. NaN is a missing value."""
    known = values[~np.isnan(values)]
    z_scores = (values - column.mean) / column.deviation
    is_stray = _unusual_strays(values, z_scores)
    remark = _uniformity(known, len(values), column) or _level(known, column)
    remark = remark or _two_scales(values, column, row_numbers)
    is_explained = remark is not None
    if remark:
        yield remark
    is_named = is_stray
    if remark and remark.anomaly == ColumnAnomaly.TWO_SCALES:  # which is of the positive values
        is_named = is_stray & (values <= 0)
    if is_named.any():
        yield _strays(values, is_named, z_scores, column, row_numbers)

    is_capped = (np.abs(z_scores) > column.cap) & ~is_stray
    are_many = _are_many(is_capped, _MANY_CAPPED) and not is_explained
    if are_many or (np.abs(z_scores[is_capped]) > MAX_CAP).any():
        rows = rows_in_words(row_numbers[is_capped], values[is_capped], most=3)
        yield Remark(
            ColumnAnomaly.STRAYS if are_many else ColumnAnomaly.NONE,
            f"column {column.name!r} is over {column.cap:g} deviations from the study's mean in "
            f"{rows}, and is capped there.",
        )
    yield from _often_missing(len(known), len(values), column)


def remarks_on_categories(
    indices: Integers, unknown_rows: int, column: Column, where_unknown: str
) -> Iterator[Remark]:
    """Yield what is odd about a column of categories. An index of -1 is missing or unknown."""
    known = indices[indices >= 0]
    filled = len(known) + unknown_rows
    if unknown_rows:
        anomaly = ColumnAnomaly.NONE
        if filled >= MIN_VALUES_TO_JUDGE and unknown_rows >= max(_MIN_STRAYS, _MANY_MORE * filled):
            is_most = 2 * unknown_rows > filled
            anomaly = ColumnAnomaly.MOSTLY_UNKNOWN if is_most else ColumnAnomaly.PARTLY_UNKNOWN
        subject = f"{anomaly.in_words(column)} It" if anomaly else f"column {column.name!r}"
        lacking = "has a category that the study lacks, and counts as missing"
        yield Remark(anomaly, f"{subject} {lacking}, in {where_unknown}")
    # Counted from 1, so that a constant first category is not reported as "0 throughout".
    elif remark := _uniformity(known + 1, len(indices), column):
        yield remark
    yield from _often_missing(filled, len(indices), column)


def _remark(anomaly: ColumnAnomaly, column: Column, detail: str = "") -> Remark:
    return Remark(anomaly, f"{anomaly.in_words(column)} {detail}".rstrip())


def _are_many(rows: Booleans, fraction: float) -> bool:
    return bool(rows.sum() >= max(_MIN_STRAYS, fraction * len(rows)))


def _uniformity(known: NDArray[Any], rows: int, column: Column) -> Remark | None:
    """Tell whether a column is missing, 0 or constant throughout, beyond chance.

    A rare flag is 0 throughout at many sound sites, so the validation set gives the odds.
    """
    if not len(known) and rows >= MIN_VALUES_TO_JUDGE and column.missing**rows < _SIGNIFICANCE:
        return _remark(ColumnAnomaly.MISSING, column)
    if len(known) < MIN_VALUES_TO_JUDGE or np.ptp(known):
        return None
    if column.commonest ** len(known) > _SIGNIFICANCE:
        return None
    if not known[0]:
        return _remark(ColumnAnomaly.ZERO, column)
    detail = "" if column.categories else f"The value is {plain(known[0])}."
    return _remark(ColumnAnomaly.CONSTANT, column, detail)


def _level(known: Floats, column: Column) -> Remark | None:
    """Tell whether most of a column is far from the study's, by deviations or by a factor."""
    if len(known) < MIN_VALUES_TO_JUDGE or (column.is_flag and np.isin(known, (0, 1)).all()):
        return None
    median = float(np.median(known))
    detail = f"Its median is {median:.4g}, and the study's is {column.fill:.4g}."
    z_score = (median - column.mean) / column.deviation
    if abs(z_score) > _ANOMALOUS_Z_SCORE:
        return _remark(ColumnAnomaly.HIGH if z_score > 0 else ColumnAnomaly.LOW, column, detail)
    # In a skewed column, a tenth of the median is still within a deviation of the mean.
    size = math.sqrt(np.square(known).mean()) / math.hypot(column.mean, column.deviation)
    is_signed = min((known < 0).mean(), (known > 0).mean()) > _MANY_MORE
    if is_signed:  # the medians are then near 0, and their ratio means nothing
        factor = size
        detail = f"Its deviation is {known.std():.4g}, and the study's is {column.deviation:.4g}."
    elif median * column.fill > 0:
        factor = median / column.fill
    else:
        return None
    if factor > _MIN_MEDIAN_FACTOR and size > _MIN_SIZE_FACTOR:
        return _remark(ColumnAnomaly.LARGER, column, detail)
    if factor < 1 / _MIN_MEDIAN_FACTOR and size < 1 / _MIN_SIZE_FACTOR:
        return _remark(ColumnAnomaly.SMALLER, column, detail)
    return None


def _two_scales(values: Floats, column: Column, row_numbers: Integers) -> Remark | None:
    """Tell whether some of a column's cells are in another unit than the rest and the study."""
    if column.fill <= 0 or (found := find_two_scales(values)) is None:
        return None
    is_lower, factor = found
    is_higher = (values > 0) & ~is_lower
    is_lower_odd = np.median(values[is_lower]) * math.sqrt(factor) < column.fill
    is_odd = is_lower if is_lower_odd else is_higher
    words = two_scales_in_words(values, is_odd, factor, row_numbers)
    anomaly = ColumnAnomaly.TWO_SCALES if _are_many(is_odd, 0) else ColumnAnomaly.NONE
    return Remark(anomaly, f"column {column.name!r} {words}")


def _unusual_strays(values: Floats, z_scores: Floats) -> Booleans:
    """Return the strays, but for those that are ordinary in the study and look like no code."""
    is_stray = find_strays(values)
    is_ordinary = is_stray & (np.abs(z_scores) <= _ANOMALOUS_Z_SCORE)
    ordinary = np.unique(values[is_ordinary]).tolist()
    no_codes = [value for value in ordinary if value > 0 and not looks_like_a_code(value)]
    return is_stray & ~np.isin(values, no_codes)


def _strays(
    values: Floats, is_stray: Booleans, z_scores: Floats, column: Column, row_numbers: Integers
) -> Remark:
    # A 0 that is usual in the study is the study's matter, and `init` has noted it.
    is_unlike_study = is_stray & ((values != 0) | (np.abs(z_scores) > _ANOMALOUS_Z_SCORE))
    is_reported = _are_many(is_unlike_study, _MIN_STRAY_FRACTION)
    hint = missing_code_hint(plain(commonest(values[is_stray])), column.name)
    return Remark(
        ColumnAnomaly.STRAYS if is_reported else ColumnAnomaly.NONE,
        f"column {column.name!r} has {strays_in_words(values, is_stray)}. See "
        f"{rows_in_words(row_numbers[is_stray], most=3)}. Correct any slip. {hint}.",
    )


def _often_missing(filled: int, rows: int, column: Column) -> Iterator[Remark]:
    """Yield a remark if far more of a column is missing than in the study, beyond chance."""
    here = 1 - filled / rows
    usual = max(column.missing, 0.02)  # a validation set with none doesn't show that there are none
    if not filled or rows < MIN_VALUES_TO_JUDGE or here < usual + _MANY_MORE:
        return
    odds_ratio = here * (1 - usual) / (usual * (1 - here))
    divergence = here * math.log(here / usual) + (1 - here) * math.log((1 - here) / (1 - usual))
    if odds_ratio > _MIN_SIZE_FACTOR and math.exp(-rows * divergence) < _SIGNIFICANCE:  # Chernoff
        detail = f"It lacks {here:.0%} of its values, and the study's {column.missing:.0%}."
        yield _remark(ColumnAnomaly.OFTEN_MISSING, column, detail)
