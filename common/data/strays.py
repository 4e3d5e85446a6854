"""Finding the numbers that don't belong with the rest of their column.

The tests are under "Codes and strays" in docs/values.md.
"""

import math
from collections.abc import Iterator
from typing import Final, NamedTuple, Self

import numpy as np

from fedtally.common.data.diagnostics import rows_in_words
from fedtally.common.data.missing import looks_like_a_code
from fedtally.common.data.spec import MAX_CAP
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.wording import counted, listing

TARGET_ADVICE: Final = (
    "A target is never capped or filled, so if that is a slip or a code for missing, correct or "
    "remove those rows."
)

_MIN_VALUES: Final = 10
_FEW: Final = 0.1  # of the rows
_MIN_TIMES_AS_FAR: Final = 2.5
_MIN_REPEATS: Final = 3
_MIN_SPIKE: Final = 5
_MAX_CODES: Final = 4
_MIN_CAP: Final = 4
_CAP_MARGIN: Final = 2
_CAP_MARGIN_WITH_STRAYS: Final = 1.2
_MIN_GAP_FACTOR: Final = 3


class _Tally(NamedTuple):
    """A column's distinct values in rising order, and the number of rows with each."""

    values: Floats
    counts: Integers

    def part(self, which: slice | Booleans) -> "_Tally":
        return _Tally(self.values[which], self.counts[which])

    def mirrored(self) -> "_Tally":
        return _Tally(-self.values[::-1], self.counts[::-1])

    def quantile(self, fraction: float) -> float:
        running = np.cumsum(self.counts)
        return float(self.values[np.searchsorted(running, fraction * running[-1])])


def find_strays(values: Floats) -> Booleans:
    """Tell which values lie far from the rest, or repeat as a code for "missing" would.

    NaN is no stray. Neither is the long tail of a skewed column, since that has no such gap.
    """
    known = values[~np.isnan(values)]
    if len(known) < _MIN_VALUES:
        return np.zeros(len(values), bool)
    rest = _Tally(*np.unique(known, return_counts=True))
    strays: list[float] = []
    for _ in range(_MAX_CODES):  # one code may hide another
        found = [*_far_above(rest), *-_far_above(rest.mirrored()), *_codes(rest)]
        if not found:
            break
        without = rest.part(~np.isin(rest.values, found))
        if len(without.values) < 2:
            break
        strays += found
        rest = without
    return np.isin(values, strays)


def _far_above(tally: _Tally) -> Floats:
    """Return the highest values, if a wide gap parts them from the rest."""
    values, counts = tally
    for cut in _cuts(tally):
        body = tally.part(slice(cut))
        is_few = counts[cut:].sum() <= _FEW * counts.sum()
        is_one = cut == len(values) - 1 and counts[-1] < body.counts.sum()
        if not (is_few or is_one or all(map(looks_like_a_code, values[cut:]))):
            continue
        median = body.quantile(0.5)
        side = body.part(body.values > median)
        if not len(side.values):
            side = body.part(body.values < median)
        usual = abs(side.quantile(0.5) - median)
        reach = max(body.values[-1] - median, usual)
        # A long tail has wide gaps of its own, and so has a tail of few values.
        times = max(_MIN_TIMES_AS_FAR, reach / usual / 2) * (1 + _MIN_VALUES / side.counts.sum())
        if values[cut] - median > times * reach:
            return values[cut:]
    return values[:0]


def _cuts(tally: _Tally) -> list[int]:
    """Return where the strays might start: at the last few values, or above the widest gaps."""
    values, counts = tally
    rows_from = np.cumsum(counts[::-1])[::-1]
    distances = values - tally.quantile(0.5)
    tail = np.flatnonzero((rows_from[1:] <= _FEW * rows_from[0]) & (distances[:-1] > 0)) + 1
    widest = tail[np.argsort(distances[tail] / distances[tail - 1])[-2:]]
    cuts = {*range(len(values) - _MAX_CODES, len(values)), *widest.tolist()}
    return sorted(cut for cut in cuts if cut >= 2)


def _codes(tally: _Tally) -> Iterator[float]:
    """Yield the values that are near the rest, and yet repeat as only a code would."""
    values, counts = tally
    if len(values) < 5:
        return
    if counts[0] >= _MIN_REPEATS and (_is_lone_negative(tally) or _is_lone_zero(tally)):
        yield values[0]
    for index in np.flatnonzero((counts >= _MIN_SPIKE) & (np.abs(values) > 50)).tolist():
        if looks_like_a_code(values[index]) and _is_spike(tally, index):
            yield values[index]


def _is_lone_negative(tally: _Tally) -> bool:
    """Tell whether the lowest value is a whole number such as -1, in a column of no others."""
    values, counts = tally
    if not (values[0] < 0 <= values[1] and values[0] % 1 == 0):
        return False
    # -1 may also be the natural end of whole numbers that thin out towards it.
    is_next_step = (np.diff(values[:3]) == 1).all()
    return bool(not is_next_step or counts[0] > 2 * counts[1] or counts[1] > 0.6 * counts.max())


def _is_lone_zero(tally: _Tally) -> bool:
    """Tell whether the lowest value is 0, in a measure that comes nowhere near it."""
    values, counts = tally
    if values[0] != 0 or len(values) <= _MIN_VALUES or 2 * counts[0] > counts.sum():
        return False
    body = tally.part(slice(1, None))
    return bool(values[1] > 2 * (body.quantile(0.5) - body.quantile(0.25)))


def _is_spike(tally: _Tally, index: int) -> bool:
    """Tell whether a value is far commoner than those around it, or commoner and past them all."""
    values, counts = tally
    around = np.r_[counts[max(0, index - 3) : index], counts[index + 1 : index + 4]]
    if counts[index] >= max(_MIN_SPIKE * around.max(), 0.02 * counts.sum()):
        return True
    if index < len(values) - 1:
        return False
    gaps = np.diff(values[-6:])
    return bool(gaps[-1] > 3 * np.median(gaps[:-1]) and counts[index] > 2 * np.median(around))


class Scaling(NamedTuple):
    """How a study fills, scales and caps one of its numbers: the fields of a `Column`."""

    mean: float
    deviation: float
    fill: float
    cap: int

    @classmethod
    def of(cls, values: Floats, is_stray: Booleans) -> Self:
        """Take the scaling from values whose strays count as missing, as NaN does."""
        is_left_out = is_stray
        if (
            values == 0
        ).mean() > _FEW:  # so many may well mean none, and are then most of the spread
            is_left_out = is_stray & (values != 0)
        usual = values[~np.isnan(values) & ~is_left_out]
        fill = float(np.median(usual))
        filled = np.r_[usual, np.full(len(values) - len(usual), fill)]
        mean = float(filled.mean())
        deviation = float(filled.std() if np.ptp(filled) else max(1.0, abs(fill)))
        reach = np.abs(usual - mean).max() / deviation
        if is_left_out.any():  # the strays will sit at the cap, and widen the spread from there
            wanted = _CAP_MARGIN_WITH_STRAYS * reach
        else:  # few values say little about the tails
            wanted = max(_CAP_MARGIN * reach, 60 / math.sqrt(len(usual)))
        # Rounded, so that the order of the rows leaves no trace in the study's hash.
        cap = min(MAX_CAP, math.ceil(round(max(_MIN_CAP, wanted), 6)))
        digits = 6 - math.floor(math.log10(deviation))
        return cls(round(mean, digits), round(deviation, digits), round(fill, digits), cap)


def find_two_scales(values: Floats) -> tuple[Booleans, float] | None:
    """Tell which values are the lower of two groups that are a factor apart, and that factor.

    That is how a column looks when some of its cells are in another unit.
    """
    tally = _Tally(*np.unique(np.log(values[values > 0]), return_counts=True))
    if tally.counts.sum() < _MIN_VALUES or len(tally.values) < 2 * _MIN_REPEATS:
        return None
    gaps = np.diff(tally.values)[_MIN_REPEATS - 1 : 1 - _MIN_REPEATS]
    cut = int(gaps.argmax()) + _MIN_REPEATS
    low, high = tally.part(slice(cut)), tally.part(slice(cut, None))
    widths = [group.quantile(0.9) - group.quantile(0.1) for group in (low, high)]
    factor = float(np.exp(high.quantile(0.5) - low.quantile(0.5)))
    power = round(math.log10(factor))
    is_like_a_unit = power >= 1 and 0.5 < factor / 10**power < 2
    if gaps.max() < max(np.log(_MIN_GAP_FACTOR), *widths) or not is_like_a_unit:
        return None
    return (values > 0) & (values < np.exp(low.values[-1] + gaps.max() / 2)), factor


def plain(number: float) -> str:
    """Format a number as it would be typed in a cell or as a code."""
    single = np.float32(number) if abs(number) < 1e38 else None
    # An array's -99.9 is no such number in float64.
    return np.format_float_positional(single if single == np.float64(number) else number, trim="-")


def strays_in_words(values: Floats, is_stray: Booleans) -> str:
    """Name the strays and the rest, as in "-999 in 10 rows, and otherwise runs from 35 to 39"."""
    distinct, counts = np.unique(values[is_stray], return_counts=True)
    if len(distinct) > _MAX_CODES:
        span = f"values from {plain(distinct[0])} to {plain(distinct[-1])}"
        named = [f"{span} in {counted(counts.sum(), 'row')}"]
    else:
        named = [
            f"{plain(value)} in {counted(count, 'row')}"
            for value, count in zip(distinct, counts, strict=True)
        ]
    rest = values[~is_stray]
    low, high = np.nanmin(rest), np.nanmax(rest)
    return f"{listing(named)}, and otherwise runs from {low:z.6g} to {high:z.6g}"


def two_scales_in_words(
    values: Floats, is_odd: Booleans, factor: float, row_numbers: Integers
) -> str:
    """Say, after a column's name, which of its values are a factor off, and what to do."""
    is_smaller = values[is_odd].max() < np.nanmax(values)
    times = f"{float(f'{factor:.1g}'):,.0f} times {'smaller' if is_smaller else 'larger'}"
    rows = rows_in_words(row_numbers[is_odd], map(plain, values[is_odd]), most=3)
    cause = "another unit"
    if is_smaller and 50 < factor < 200 and values[is_odd].max() <= 1:
        cause = "cells that were typed as percentages, where a spreadsheet stores 55% as 0.55"
    return f"has values about {times} than its others in {rows}. Check for {cause}."


def commonest(values: Floats) -> float:
    """Return the most frequent of the values."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
