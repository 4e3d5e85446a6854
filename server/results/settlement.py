"""settlement.json: a pool and a cost, divided to the currency's smallest unit."""

import math
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Final, Literal

from pydantic import Field, PlainSerializer

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_AMOUNT
from fedtally.common.study.settings import Plan, SettlementSettings
from fedtally.server.results.schema import Report, ResultModel

STALE: Final = "The cost was settled for other groups than those that trained."

# Decimal's own text has an exponent at seven decimals or more.
Money = Annotated[Decimal, PlainSerializer("{:f}".format, str, "json")]


class Account(ResultModel):
    name: str
    fee: Money
    """The part of the payout that doesn't depend on a share."""
    payout: Money
    cost_part: float
    cost: Money
    net: Money


class Settlement(ResultModel):
    format: Literal[1] = 1
    pool: Money = Field(ge=0, lt=MAX_AMOUNT)
    cost: Money = Field(ge=0, lt=MAX_AMOUNT)
    plan: Plan
    """The `training.groups` that the cost was shared under."""
    accounts: tuple[Account, ...]

    @property
    def by_shares(self) -> Decimal:
        return self.pool - sum(account.fee for account in self.accounts)

    def is_stale_under(self, plan: Plan) -> bool:
        return bool(self.cost) and self.plan != plan

    def of(self, name: str) -> Account:
        return next(account for account in self.accounts if account.name == name)


def settle(report: Report, pool: Decimal, cost: Decimal, plan: Plan) -> Settlement:
    rules = report.settings.settlement

    def money(units: int) -> Decimal:
        return Decimal(units).scaleb(-rules.decimals)

    to_pay, to_charge = (int(amount.scaleb(rules.decimals)) for amount in (pool, cost))
    fees = _fees(report, to_pay, rules)
    if (fixed := sum(fees.values())) > to_pay:
        raise InputError(
            f"--pool {pool:f} doesn't cover the {money(fixed):f} that the study's settlement rules "
            "promise before any share. Give a larger pool."
        )
    earned = apportion(to_pay - fixed, {m.name: m.share or 0 for m in report.ranked})
    parts = cost_parts(report, plan)
    charged = apportion(to_charge, parts)
    payouts = {name: fee + earned.get(name, 0) for name, fee in fees.items()}
    accounts = (
        Account(
            name=name,
            fee=money(fees[name]),
            payout=money(payout),
            cost_part=parts.get(name, 0),
            cost=money(charged.get(name, 0)),
            net=money(payout - charged.get(name, 0)),
        )
        for name, payout in payouts.items()
    )
    return Settlement(pool=money(to_pay), cost=money(to_charge), plan=plan, accounts=(*accounts,))


def apportion(units: int, weights: Mapping[str, float]) -> dict[str, int]:
    """By largest remainders, with a tie going to the earlier. Weights that are all 0 are equal."""
    # Rounding errors shouldn't part two members, however large the sum.
    exact = {name: Fraction(f"{weight:.11e}") for name, weight in weights.items()}
    total = sum(exact.values())
    quotas = {
        name: units * (weight / total if total else Fraction(1, len(exact)))
        for name, weight in exact.items()
    }
    given = {name: math.floor(quota) for name, quota in quotas.items()}
    by_remainder = sorted(quotas, key=lambda name: given[name] - quotas[name])
    for name in by_remainder[: units - sum(given.values())]:
        given[name] += 1
    return given


def cost_parts(report: Report, plan: Plan) -> dict[str, float]:
    """Those who train pay. Groups divide the cost as the game prices them, then by the rule."""
    groups, rule = (
        report.groups[: 1 if plan == "best" else None],
        report.settings.settlement.cost_rule,
    )
    prices = {group.label: group.cost or len(group.members) for group in groups}
    parts = {}
    for member in reversed(report.ranked):  # so that a tie's odd unit falls on the lesser value
        if (prospects := member.prospects) and plan == "one":
            parts[member.name] = prospects.with_everyone.cost_parts[rule]
        elif prospects and member.group in prices:
            group_part = prices[member.group] / sum(prices.values())
            parts[member.name] = group_part * prospects.in_group.cost_parts[rule]
    return parts


def _fees(report: Report, pool: int, rules: SettlementSettings) -> dict[str, int]:
    fee = int(Decimal(str(rules.base_fee)).scaleb(rules.decimals))
    absent = {"nothing": 0, "base-fee": fee, "even-split": pool // len(report.members)}
    return {m.name: fee if m.status == "scored" else absent[rules.absent] for m in report.members}
