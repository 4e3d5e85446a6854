"""Figures and lists as people read them."""

from collections.abc import Sequence
from decimal import Decimal


def percent(part: float | None) -> str:
    if part is None:
        return "\N{EN DASH}"
    return "<0.1%" if 0 < part < 0.0005 else f"{part:.1%}"


def span(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return percent(None)
    return f"{100 * interval[0]:.1f}\N{EN DASH}{interval[1]:.1%}"


def about(part: float) -> str:
    """To the nearest five in a hundred, for a figure that is no surer than that."""
    return "nearly all" if part >= 0.925 else f"about {5 * round(20 * part)}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def listing(words: Sequence[str], most: int = 6) -> str:
    """A, B and C. A long list ends in a count."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def group_title(label: str) -> str:
    return "Everyone" if label == "all" else label.replace("-", " ").capitalize()


def figure(number: float, decimals: int = 2) -> str:
    return f"{number:z,.{decimals}f}"


def signed(number: float) -> str:
    return f"{number:+z,.2f}" if number else percent(None)


def money(amount: Decimal, currency: str = "") -> str:
    return f"{amount:,f} {currency}".strip()


def payers(plan: str) -> str:
    return {
        "one": "all scored members, who train together",
        "each": "the groups, each for its own training",
        "best": "the best group, which alone trains",
    }[plan]
