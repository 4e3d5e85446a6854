"""Codes and strays in arrays of features, which have no columns to fill and cap them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, Final

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.data.missing import codes_for, is_among, looks_like_a_code
from fedtally.common.data.spec import Column, InputKind
from fedtally.common.data.strays import Scaling, find_strays, strays_in_words
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.wording import counted

FEATURES: Final = "data.features"

# More features than this are pixels, words or an embedding, in which nobody types a code.
_MAX_FEATURES: Final = 500
_MAX_ROWS: Final = 10_000
_MIN_TIMES_THE_SPREAD: Final = 8
_MAX_NAMED: Final = 10


def can_have_codes(kind: InputKind, shape: tuple[int, ...], has_fields: bool) -> bool:
    """Tell whether such inputs are rows of a few numbers, as a table's would be."""
    return kind == "features" and len(shape) == 1 and shape[0] <= _MAX_FEATURES and not has_fields


def with_feature_caps(
    validation: Examples, fixed: Collection[str]
) -> tuple[Examples, dict[str, Any], list[str]]:
    """Choose the features that a new study fills and caps, unless it has some or they are `fixed`.

    Returns the examples as it will then read them, that setting by its key, and notes.
    """
    spec = validation.spec
    is_chosen = spec.features or FEATURES in fixed
    if is_chosen or not can_have_codes(spec.input, spec.shape, bool(spec.fields)):
        return validation, {}, []
    values = _some_rows(validation)
    strays = dict(_strays_by_feature(values))
    features = []
    for index, column in enumerate(values.T):
        if (codes_for(str(index), spec.missing) or index in strays) and not np.isnan(column).all():
            scaling = Scaling.of(column, strays.get(index, np.zeros(len(column), bool)))
            features.append(Column(name=str(index), **scaling._asdict()))
    if not features:
        return validation, {}, []
    capped = replace(validation, spec=spec.model_copy(update={"features": tuple(features)}))
    advice = "The study caps it. If it means missing, start again with --missing and that number."
    setting = {FEATURES: [feature.model_dump() for feature in features]}
    return filled_and_capped(capped), setting, _notes(validation, values, strays, advice)


def notes_on_features(site: Examples) -> list[str]:
    """Return a note on each feature with strays, in examples that aren't yet filled and capped."""
    spec = site.spec
    if not can_have_codes(spec.input, spec.shape, bool(spec.fields)):
        return []
    values = _some_rows(site)
    advice = "If that is a slip or means missing, put a usual value there, such as the median."
    return _notes(site, values, dict(_strays_by_feature(values)), advice)


def filled_and_capped(examples: Examples) -> Examples:
    """Return the examples with each of `data.features` filled and capped, in its own unit."""
    spec = examples.spec
    if not spec.features:
        return examples
    codes = [codes_for(feature.name, spec.missing) for feature in spec.features]

    def inputs(rows: Integers) -> Floats:
        batch = examples.inputs(rows).copy()
        for feature, own_codes in zip(spec.features, codes, strict=True):
            column = batch[:, int(feature.name)]
            column[is_among(column, own_codes)] = feature.fill
            reach = feature.cap * feature.deviation
            column.clip(feature.mean - reach, feature.mean + reach, out=column)
        return batch

    return replace(examples, inputs=inputs)


def _some_rows(examples: Examples) -> Floats:
    """Return evenly spaced rows, (rows, features), with NaN for each declared code."""
    rows = np.arange(0, len(examples), -(-len(examples) // _MAX_ROWS))
    values = examples.inputs(rows).astype(np.float64)
    if declared := examples.spec.missing:
        for index, column in enumerate(values.T):
            column[is_among(column, codes_for(str(index), declared))] = np.nan
    return values


def _strays_by_feature(values: Floats) -> Iterator[tuple[int, Booleans]]:
    """Yield each feature that has glaring strays, and their rows.

    Features are often sparse counts or pixels, in which a lone large value is nothing odd.
    """
    is_filled = ~np.isnan(values).all(axis=0)
    bounds = np.nanquantile(np.where(is_filled, values, 0), [0, 0.25, 0.75, 1], axis=0).T
    for index, (lowest, lower, upper, highest) in enumerate(bounds.tolist()):
        spread = _MIN_TIMES_THE_SPREAD * (upper - lower)
        is_far = lower < upper and max(lower - lowest, highest - upper) > spread
        has_code = any(looks_like_a_code(end) for end in (lowest, highest) if end < 0 or end > 50)
        if (is_far or has_code) and (is_stray := find_strays(values[:, index])).any():
            yield index, is_stray


def _notes(
    examples: Examples, values: Floats, strays: dict[int, Booleans], advice: str
) -> list[str]:
    among = f", among {len(values):,} of its rows," if len(values) < len(examples) else ""
    notes = [
        f"{examples.source}: feature {index} (counting from 0){among} has "
        f"{strays_in_words(values[:, index], is_stray)}. {advice}"
        for index, is_stray in strays.items()
    ]
    if more := len(notes[_MAX_NAMED:]):
        notes[_MAX_NAMED:] = [
            f"{examples.source}: the same holds for {counted(more, 'more feature')}."
        ]
    return notes
