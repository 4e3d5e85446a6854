"""Numbers and lists as people read them."""

from collections.abc import Sequence
from decimal import Decimal


def percent(fraction: float | None) -> str:
    """Format a fraction as a percentage, and None as a dash."""
    if fraction is None:
        return "\N{EN DASH}"
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def span(interval: tuple[float, float] | None) -> str:
    """Format an interval of fractions as a range of percentages, and None as a dash."""
    if interval is None:
        return percent(None)
    return f"{100 * interval[0]:.1f}\N{EN DASH}{interval[1]:.1%}"


def about(fraction: float) -> str:
    """Format a rough fraction to the nearest 5 %, as in "about 35%"."""
    return "nearly all" if fraction >= 0.925 else f"about {5 * round(20 * fraction)}%"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 file" or "1,200 files"."""
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def listing(words: Sequence[str], most: int = 6) -> str:
    """Join words as "A, B and C". A list of more than `most` ends in a count of the others."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} others"]
    leading = ", ".join(words[:-1])
    return " and ".join(text for text in [leading, *words[-1:]] if text)


def group_title(label: str) -> str:
    """Return the heading for a group's label, such as "Group 1" for "group-1"."""
    return "Everyone" if label == "all" else label.replace("-", " ").capitalize()


def number(value: float, decimals: int = 2) -> str:
    """Format a number with thousands separators, and never as minus zero."""
    return f"{value:z,.{decimals}f}"


def significant(value: float, digits: int = 4) -> str:
    """Format a number of any size to at least this many significant digits, with no exponent."""
    magnitude = Decimal(value).adjusted()
    return number(value, max(0, digits - 1 - magnitude))


def signed(number: float) -> str:
    """Format a number with its sign, and zero as a dash."""
    return f"{number:+z,.2f}" if number else percent(None)


def money(amount: Decimal, currency: str = "") -> str:
    """Format an amount exactly, with thousands separators and its currency."""
    return f"{amount:,f} {currency}".strip()


def payers(plan: str) -> str:
    """Return the words for who pays for training under a plan."""
    return {
        "one": "all scored members, who train together",
        "each": "the groups, each for its own training",
        "best": "the best group, which alone trains",
    }[plan]
