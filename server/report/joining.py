"""Words whether joining is worth a member's bill, in money."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Final

from fedtally.common.study.settings import SettlementSettings
from fedtally.common.util.wording import money
from fedtally.server.results.joining import Joining
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement

_DASH: Final = "\N{EN DASH}"


def joining_in_words(joining: Joining, currency: str, is_unfit: bool = False) -> Iterator[str]:
    """Yield a statement's answer: the gain's worth against the bill, or the break-even price.

    `is_unfit` is for a grave warning, under which the figures give no yes or no.
    """
    if joining.price is None and joining.cost is None:
        return
    if is_unfit:
        yield "Under the warning, these figures can't tell."
    elif joining.price is not None and joining.cost is not None:
        yield _whether_it_pays(joining)
    gain = f"{joining.points:+,f} points"
    gain = f"your own gain of {gain}" if joining.is_own else f"the pooled score's change of {gain}"
    if joining.price is not None:
        yield from _at_the_studys_price(joining, gain, currency)
    else:
        yield from _break_even(joining, gain, currency)
    if not joining.is_own:
        yield "On your own data it may be quite different."
    if joining.price is not None or joining.cost:
        yield "This estimate is no payment, and leaves out your payout."


def how_joining_is_priced(terms: SettlementSettings) -> str:
    """Return the sentence that explains `joining_table`."""
    if terms.point_price is None:
        return (
            "Joining repays a member's cost if a point is worth at least the break-even price to "
            "it. Its payout comes on top."
        )
    price = money(Decimal(str(terms.point_price)).normalize(), terms.currency)
    return f"The study prices a point at {price}. A member's payout comes on top."


def joining_table(report: Report, settlement: Settlement) -> tuple[list[str], dict[str, list[str]]]:
    """Return the headings, and each member's cells, of a table on whether joining pays."""
    cases = {m.name: case for m in report.ranked if (case := Joining.of(m, report, settlement))}
    is_priced = report.settings.settlement.point_price is not None
    if not (is_priced or settlement.cost):
        return [], {}
    has_ranges = any(case.is_own for case in cases.values())
    columns = [
        "Gain, in points",
        "Judged on",
        "Worth less cost" if is_priced else "Break-even price",
    ]
    amount = _surplus if is_priced else _price
    rows = {}
    for name, case in cases.items():
        rows[name] = [f"{case.points:+,f}", "own" if case.is_own else "pooled"]
        rows[name].append(amount(case, case.points))
        if has_ranges:
            # A larger gain breaks even at a lower price.
            ends = (case.interval or ())[:: 1 if is_priced else -1]
            text = " to ".join(amount(case, end) for end in ends)
            rows[name].append(text.replace("never to never", "never") or _DASH)
    return [*columns, "Range"] if has_ranges else columns, rows


def _surplus(joining: Joining, points: Decimal) -> str:
    return money(joining.surplus(points))


def _price(joining: Joining, points: Decimal) -> str:
    price = joining.break_even(points)
    return "never" if price is None else money(price)


def _whether_it_pays(joining: Joining) -> str:
    pays = joining.surplus(joining.points) > 0
    if joining.interval is None:
        return f"By the pooled score, {'yes' if pays else 'no'}."
    low, high = map(joining.surplus, joining.interval)
    if low <= 0 < high:
        return f"It seems {'so' if pays else 'not'}, but that can be chance."
    return "Yes." if pays else "No."


def _at_the_studys_price(joining: Joining, gain: str, currency: str) -> Iterator[str]:
    assert joining.price is not None
    within = ""
    if ends := joining.interval:
        within = f" (range {money(joining.worth(ends[0]))} to {money(joining.worth(ends[1]))})"
    yield (
        f"At {money(joining.price.normalize(), currency)} a point, {gain} is worth "
        f"{money(joining.worth(joining.points), currency)}{within}."
    )
    if joining.cost:
        surplus = joining.surplus(joining.points)
        yield (
            f"That is {money(abs(surplus), currency)} {'less' if surplus < 0 else 'more'} than "
            f"your cost of {money(joining.cost, currency)}."
        )


def _break_even(joining: Joining, gain: str, currency: str) -> Iterator[str]:
    assert joining.cost is not None
    if not joining.cost:
        yield f"You pay nothing for {gain}."
        return
    cost = f"your cost of {money(joining.cost, currency)}"
    if (price := joining.break_even(joining.points)) is None:
        yield f"At no price of a point does {gain} repay {cost}."
    else:
        yield f"If a point is worth {money(price, currency)} or more to you, {gain} repays {cost}."
    if joining.interval is None:
        return
    at_worst, at_best = map(joining.break_even, joining.interval)
    if at_best is not None:
        worst = "no price" if at_worst is None else money(at_worst, currency)
        yield (
            f"At the top of the gain's range it breaks even at {money(at_best, currency)}, and at "
            f"the bottom at {worst}."
        )
