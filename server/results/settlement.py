"""settlement.json: a pool and a cost, divided to the currency's smallest unit."""

import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Final, Literal

from pydantic import Field, PlainSerializer

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_AMOUNT
from fedtally.common.study.settings import Plan, SettlementSettings
from fedtally.server.results.base import ResultModel
from fedtally.server.results.schema import Member, Owner, Report

STALE: Final = "The cost was settled for other groups than those that trained."

# Decimal's own text has an exponent at seven decimals or more.
Money = Annotated[Decimal, PlainSerializer("{:f}".format, str, "json")]


class Account(ResultModel):
    """What one member gets and pays."""

    name: str
    fee: Money
    """The part of the payout that doesn't depend on a share."""
    payout: Money
    cost_part: float
    """Its fraction of the cost."""
    cost: Money
    net: Money


class Settlement(ResultModel):
    """The content of settlement.json. docs/money.md has the rules."""

    format: Literal[1] = 1
    pool: Money = Field(ge=0, lt=MAX_AMOUNT)
    cost: Money = Field(ge=0, lt=MAX_AMOUNT)
    plan: Plan
    """The `training.groups` that the cost was shared under."""
    accounts: tuple[Account, ...]

    @property
    def by_shares(self) -> Decimal:
        """What is left of the pool after the fees."""
        return self.pool - sum(account.fee for account in self.accounts)

    def is_stale_under(self, plan: Plan) -> bool:
        """Tell whether the cost was shared among other groups than this plan trains."""
        return bool(self.cost) and self.plan != plan

    def of(self, name: str) -> Account:
        """Return one member's account."""
        return next(account for account in self.accounts if account.name == name)

    def total_of(self, owner: Owner) -> Account:
        """Return the sum of an owner's members' accounts."""
        accounts = [self.of(name) for name in owner.members]
        totals = {
            field: sum(getattr(account, field) for account in accounts)
            for field in Account.model_fields.keys() - {"name"}
        }
        return Account(name=owner.name, **totals)


def settle(report: Report, pool: Decimal, cost: Decimal, plan: Plan) -> Settlement:
    """Divide a pool and a cost, by the version of the settlement that the study agreed to."""
    version = report.settings.versions.of("settlement")
    return SETTLEMENT_VERSIONS[version](report, pool, cost, plan)


def _settle_v1(report: Report, pool: Decimal, cost: Decimal, plan: Plan) -> Settlement:
    """Pay the fees and then the shares, counting in the currency's smallest unit."""
    rules = report.settings.settlement

    def money(units: int) -> Decimal:
        return Decimal(units).scaleb(-rules.decimals)

    to_pay = int(pool.scaleb(rules.decimals))
    to_charge = int(cost.scaleb(rules.decimals))
    fees = _fees(report, to_pay, rules)
    fixed = sum(fees.values())
    if fixed > to_pay:
        raise InputError(
            f"--pool {pool:f} doesn't cover the {money(fixed):f} that the study's settlement rules "
            "promise before any share. Give a larger pool."
        )
    earned = _apportion_by_owner(
        to_pay - fixed, {m.name: m.share or 0 for m in report.ranked}, report
    )
    fractions = cost_fractions_by_member(report, plan)
    charged = _apportion_by_owner(to_charge, fractions, report)
    payouts = {name: fee + earned.get(name, 0) for name, fee in fees.items()}
    accounts = tuple(
        Account(
            name=name,
            fee=money(fees[name]),
            payout=money(payout),
            cost_part=fractions.get(name, 0),
            cost=money(charged.get(name, 0)),
            net=money(payout - charged.get(name, 0)),
        )
        for name, payout in payouts.items()
    )
    return Settlement(pool=money(to_pay), cost=money(to_charge), plan=plan, accounts=accounts)


SETTLEMENT_VERSIONS: Final[dict[int, Callable[[Report, Decimal, Decimal, Plan], Settlement]]] = {
    1: _settle_v1,
}
"""Every released version stays here unchanged, for `verify`."""


def apportion(units: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Divide whole units in proportion to the weights, by largest remainders.

    A tie goes to the earlier name. Weights that are all 0 count as equal.
    """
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


def _apportion_by_owner(units: int, weights: Mapping[str, float], report: Report) -> dict[str, int]:
    """Divide units among the owners of these members, and then each owner's among its own.

    So more members win an owner no odd units, and no more of an even split.
    """
    members = {member.name: member for member in report.members}
    by_owner = {
        owner: {member.name: weights[member.name] for member in owned}
        for owner, owned in _by_owner(members[name] for name in weights).items()
    }
    totals = {owner: math.fsum(owned.values()) for owner, owned in by_owner.items()}
    given: dict[str, int] = {}
    for owner, owners_units in apportion(units, totals).items():
        given |= apportion(owners_units, by_owner[owner])
    return given


def _by_owner(members: Iterable[Member]) -> dict[str, list[Member]]:
    """Return these members by their owner. In a study without owners, each is its own."""
    by_owner: dict[str, list[Member]] = {}
    for member in members:
        by_owner.setdefault(member.owner_name, []).append(member)
    return by_owner


def cost_fractions_by_member(report: Report, plan: Plan) -> dict[str, float]:
    """Return each member's fraction of the cost.

    Those who train pay. Groups divide it as the game prices them, and then by the study's rule.
    """
    groups = report.groups[:1] if plan == "best" else report.groups
    rule = report.settings.settlement.cost_rule
    prices = {group.label: group.cost or len(group.members) for group in groups}
    fractions = {}
    for member in reversed(report.ranked):  # so that a tie's odd unit falls on the lesser value
        prospects = member.prospects
        if prospects and plan == "one":
            fractions[member.name] = prospects.with_everyone.cost_parts[rule]
        elif prospects and member.group in prices:
            group_fraction = prices[member.group] / sum(prices.values())
            fractions[member.name] = group_fraction * prospects.in_group.cost_parts[rule]
    return fractions


def _fees(report: Report, pool: int, rules: SettlementSettings) -> dict[str, int]:
    """Return what each member is paid before any share, in the smallest unit.

    An owner gets one fee, which its scored members split. It is absent only if they all are.
    """
    by_owner = _by_owner(report.members)
    fee = int(Decimal(str(rules.base_fee)).scaleb(rules.decimals))
    absent = {"nothing": 0, "base-fee": fee, "even-split": pool // len(by_owner)}
    fees = {member.name: 0 for member in report.members}
    for owned in by_owner.values():
        scored = [member for member in owned if member.status == "scored"]
        amount = fee if scored else absent[rules.absent]
        fees |= apportion(amount, {member.name: 1 for member in scored or owned})
    return fees
