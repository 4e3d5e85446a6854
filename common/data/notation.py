"""Reading one cell as a number: its digits, and any unit or limit that is written with them."""

import math
import re
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Final, NamedTuple

from fedtally.common.data.labels import FULL_WIDTH

MARKS: Final = ".,"
PERCENT: Final = "%"
_THOUSANDS_SEPARATORS: Final = " '\u2019\u00a0\u202f\u2009"


class _Notation:
    """A way of writing numbers: a decimal mark, and separators of thousands or lakhs."""

    def __init__(self, mark: str, thousands: str) -> None:
        separators = _THOUSANDS_SEPARATORS + thousands
        point = re.escape(mark)
        in_threes = rf"[1-9]\d{{0,2}}([{separators}]\d{{3}})+"
        in_lakhs = rf"[1-9]\d?([{separators}]\d\d)+[{separators}]\d{{3}}"
        digits = rf"(\d+|{in_threes}|{in_lakhs})({point}\d*)?|{point}\d+"
        self._pattern = re.compile(rf"[+\N{{MINUS SIGN}}-]?({digits})([eE][+-]?\d+)?")
        self._to_plain = str.maketrans(f"{mark}\N{MINUS SIGN}", ".-", separators)

    def read(self, text: str) -> float:
        """Return the number, or NaN if the text is no number in this notation."""
        return float(text.translate(self._to_plain)) if self._pattern.fullmatch(text) else math.nan


# A fast path for most distinct cells of a large table. 1.234 is not in it, since that is ambiguous.
_PLAIN_DECIMAL: Final = re.compile(r"-?\d+\.(\d\d?|\d{4,})")
# As banks and SAP write a negative number.
_ACCOUNTING_NEGATIVE: Final = re.compile(r"\((.+)\)|(.+)-")
_POINT: Final = _Notation(mark=".", thousands=",")
_COMMA: Final = _Notation(mark=",", thousands=".")


def readings(value: object) -> tuple[float, float]:
    """Return a cell's value with a decimal point and with a decimal comma, or NaN for either."""
    if isinstance(value, str):
        if _PLAIN_DECIMAL.fullmatch(value):
            return float(value), math.nan
        text = _with_minus_first(value)
        return _POINT.read(text), _COMMA.read(text)
    if isinstance(value, (float, Real, Decimal)) and not isinstance(value, bool):
        return float(value), float(value)
    return math.nan, math.nan


def _with_minus_first(cell: str) -> str:
    """Return a cell trimmed, without full-width forms, and with (5) or 5- as -5."""
    text = (cell if cell.isascii() else cell.translate(FULL_WIDTH)).strip()
    negative = _ACCOUNTING_NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


class Quantity(NamedTuple):
    """A number that is written with a unit, or as a limit, or both."""

    readings: tuple[float, float]
    unit: str
    side: int
    """-1 for a value below the number, as in <1.0, 1 for one above it, and 0 for the number."""


_SYMBOL: Final = r"[A-Z]{0,2}\$|[%‰¢£¥฿￥￡\u20a0-\u20bf]"
_CURRENCY: Final = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|ZAR|kr\.?|Rs\.?"
_WORD: Final = r"[^\W\d_]+[23]?\.?"
_ODD_MEASURE: Final = r"° ?[CFK]?|[mc]m ?(?:Hg|H2O)|[x*\N{MULTIPLICATION SIGN}] ?10[\^*E]\d+"
_MEASURE: Final = rf"(?:{_ODD_MEASURE}|{_WORD})?(?:/[\d.]*{_WORD})*"
_QUANTITY: Final = re.compile(
    rf"(?P<limit>[<>]=?|=[<>]|[≤≥≦≧⩽⩾])? ?(?P<sign>[+\N{{MINUS SIGN}}-])? ?"
    rf"(?P<before>{_SYMBOL}|{_CURRENCY})? ?"
    r"(?P<digits>[(\N{MINUS SIGN}-]?[.,]?\d(?:[\d.,'\u2019 ]*\d)?(?:[eE][+-]?\d+)?[)-]?)"
    rf"(?P<plus>\+)? ?(?P<after>{_SYMBOL}|{_MEASURE})"
)
_LONGEST: Final = 60
_ORDINALS: Final = ("st", "nd", "rd", "th")


def read_quantity(cell: str) -> Quantity | None:
    """Read a cell such as 55%, $7,140.12, (12 kg), <1.0 or 90+, or return None if it is text."""
    if len(cell) > _LONGEST:
        return None
    parts = _QUANTITY.fullmatch(" ".join(_with_minus_first(cell).split()))
    if parts is None or parts["after"].lower() in _ORDINALS or parts["after"][:1].isnumeric():
        return None
    values = readings(f"{parts['sign'] or ''}{parts['digits']}")
    if all(map(math.isnan, values)):
        return None
    unit = " ".join(filter(None, (parts["before"], parts["after"])))
    limit = parts["limit"] or parts["plus"] or ""
    side = -1 if set(limit) & set("<≤≦⩽") else int(bool(limit))
    return Quantity(values, unit, side)


_SPELLINGS: Final = {
    "$": "usd us$ dollar",
    "€": "eur euro",
    "£": "gbp",
    "¥": "jpy",
    "₹": "inr rs",
    "%": "percent pct",
    "°c": "c oc",
    "°f": "f of",
    "kg": "kilo kilogram",
    "g": "gram",
    "\N{GREEK SMALL LETTER MU}g": "ug mcg",
    "\N{GREEK SMALL LETTER MU}mol": "umol",
    "\N{GREEK SMALL LETTER MU}l": "ul",
    "year": "y yr",
    "month": "mo",
    "week": "wk",
    "day": "d",
    "hour": "h hr",
    "minute": "min",
    "second": "s sec",
}
_USUAL_SPELLING: Final = {
    other: unit for unit, others in _SPELLINGS.items() for other in others.split()
}
_PLURAL: Final = re.compile(r"(?<=[a-z]{2})s$")
_MULTIPLIERS: Final = ("bn", "mn", "mio", "mrd", "thousand", "million", "billion", "lakh")


def unit_key(unit: str) -> str:
    """Return the key that the spellings of one unit share, such as EUR and €, or yrs and years."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace(" ", "")
    parts = (_PLURAL.sub("", part.rstrip(".")) for part in text.split("/"))
    return "/".join(_USUAL_SPELLING.get(part, part) for part in parts)


def is_symbol(unit: str) -> bool:
    """Tell whether a unit is a percent sign or a currency."""
    return re.fullmatch(f"{_SYMBOL}|{_CURRENCY}", unit) is not None


def is_surely_a_unit(unit: str) -> bool:
    """Tell whether the number means the same without it, which 2a, 5k and $3 million don't."""
    last = unit.split()[-1].lower().rstrip(".")
    return not ((len(last) == 1 and last.isalpha()) or _PLURAL.sub("", last) in _MULTIPLIERS)
