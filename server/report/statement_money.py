"""Words a statement's money as one account: a payout less a cost is what a member gets or owes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fedtally.common.util.wording import listing, money, payers
from fedtally.server.report.scores import ScoreWords
from fedtally.server.results.schema import Member, Report
from fedtally.server.results.settlement import Account, Settlement


class Line(NamedTuple):
    """One line of the account."""

    title: str
    explanation: str
    amount: str


@dataclass(frozen=True)
class MoneyWords:
    """The words for one member's part of a settlement."""

    member: Member
    report: Report
    settlement: Settlement
    is_unfit: bool
    """Whether there is a grave warning, under which nothing is due."""

    @property
    def headline(self) -> str:
        """What the member gets or owes in all."""
        net = self._account.net
        verb = "owe" if net < 0 else "get"
        return f"You {'would ' if self.is_unfit else ''}{verb} {money(abs(net), self._currency)}"

    @property
    def lines(self) -> list[Line]:
        """The payout, and if the study has a cost, the member's part of that and the net."""
        account, currency = self._account, self._currency
        lines = [Line("Payout", self._payout, money(account.payout, currency))]
        if self.settlement.cost:
            lines.append(Line("Cost", self._cost, money(account.cost, currency)))
            lines.append(Line("Net", "Your payout less your cost.", money(account.net, currency)))
        return lines

    def remarks(self) -> Iterator[str]:
        """Yield what else a member must know to read its account."""
        settlement, report = self.settlement, self.report
        if self._account.net < 0:
            yield "Those who train bear its cost, and those who bring less bear more of it."
        if settlement.is_stale_under(report.plan):
            yield "The cost was divided for other groups than those that trained."
        elif settlement.cost and settlement.plan != report.settings.training.groups:
            yield f"By a change after the report, the cost is borne by {payers(settlement.plan)}."

    @property
    def _account(self) -> Account:
        return self.settlement.of(self.member.name)

    @property
    def _currency(self) -> str:
        return self.report.settings.settlement.currency

    @property
    def _payout(self) -> str:
        fee, is_scored = self._account.fee, self.member.status == "scored"
        sources = []
        if is_scored:
            share = f"{self.member.share:.4%}" if self.report.ranked[0].share else "An even part"
            by_shares = money(self.settlement.by_shares, self._currency)
            sources.append(f"{share} of the {by_shares} that goes by shares")
        if fee:
            sources.append(f"{'a' if is_scored else 'A'} fee of {money(fee, self._currency)}")
        return f"{listing(sources)}." if sources else "The study pays only members that are scored."

    @property
    def _cost(self) -> str:
        if not self._account.cost_part:
            return "You bear none of the cost of training."
        settings = self.report.settings
        rule = ScoreWords.of(settings).cost_rule(settings.settlement.cost_rule)
        total = money(self.settlement.cost, self._currency)
        return (
            f"{self._account.cost_part:.4%} of the {total} that training costs, by the {rule} rule."
        )
