"""What a spreadsheet's number format does to the number that it shows."""

import re
from collections.abc import Collection
from typing import Final

from openpyxl.styles.numbers import is_date_format

_TEXT: Final = re.compile(r'"([^"]*)"|\\(.)')
_DECORATION: Final = re.compile(r"\[[^\]]*\]|[_*].")  # colours, conditions, currencies and padding


def is_percentage(code: str) -> bool:
    """Tell whether a format shows 0.55 as 55%."""
    return "%" in _bare(code)


def misleading(codes: Collection[str]) -> dict[str, str]:
    """Return those of a column's formats that show something else, with what each shows."""
    shown = {code: what for code in codes if (what := _shown_instead(code))}
    units = {code: unit for code in codes if code not in shown and (unit := _unit(code))}
    if len(set(units.values())) > 1:
        shown |= dict.fromkeys(units, "a unit that differs between rows")
    if not all(map(is_percentage, codes)):
        percentages = filter(is_percentage, codes)
        shown |= dict.fromkeys(percentages, "55% for a value of 0.55, and other rows don't")
    return shown


def _shown_instead(code: str) -> str:
    for_positives = _bare(code).partition(";")[0].strip()
    if is_date_format(code):
        return "a date or a time"
    if re.search(r"[0#?],+(?![0#?,])", for_positives):
        return "thousands or millions"
    if re.fullmatch("00+", for_positives):
        return "leading zeros"
    if re.search(r"[0#?@]|general", for_positives, re.IGNORECASE):
        return ""
    return "a text" if for_positives or _unit(code) else "nothing"


def _bare(code: str) -> str:
    """Return a format without its texts and decoration."""
    return _DECORATION.sub("", _TEXT.sub("", code))


def _unit(code: str) -> str:
    """Return the text that a format adds to a positive number."""
    texts = _TEXT.findall(code.partition(";")[0])
    return "".join(quoted + escaped for quoted, escaped in texts).strip()
