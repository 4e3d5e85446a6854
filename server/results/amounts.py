"""Amounts of money, as people type them."""

import re
from decimal import Decimal
from typing import Final

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_AMOUNT

_PLAIN: Final = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?")
_THOUSANDS_OR_DECIMALS: Final = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


def parse_amount(written: str, decimals: int, flag: str) -> Decimal:
    """Read the amount that was given for `flag`, refusing one that could mean two things."""
    text = written.strip()
    if _THOUSANDS_OR_DECIMALS.fullmatch(text) and (decimals < 3 or "," in text):
        raise InputError(
            f"{flag} {text}: that could mean thousands or decimals. Write {text[:-4]}{text[-3:]} "
            "for thousands, and use a point for decimals."
        )
    if not _PLAIN.fullmatch(text):
        raise InputError(
            f"{flag} {text}: write an amount of 0 or more in digits, with a point before any "
            "decimals and no currency, as in 12500.50."
        )
    amount = Decimal(text.replace(",", ""))
    if amount >= MAX_AMOUNT:
        raise InputError(f"{flag} {text}: an amount must be below {MAX_AMOUNT:,}.")
    if amount != round(amount, decimals):
        raise InputError(
            f"{flag} {text}: the study's currency has {decimals} decimals (settlement.decimals). "
            "Round the amount."
        )
    return amount
