"""The groups of version 2 as the report has them, each with its reason for being apart."""

from dataclasses import replace
from functools import cached_property
from typing import Final

import numpy as np

from fedtally.common.study.settings import GroupSettings, Settings
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.groups.base import Grouping
from fedtally.server.groups.cautious.forecast_judge import ForecastJudge
from fedtally.server.groups.cautious.gains import CHANCE, Payoffs, margin
from fedtally.server.groups.cautious.judges import Judges
from fedtally.server.groups.cautious.search import CautiousSearch
from fedtally.server.groups.costs import tolerance_for_costs
from fedtally.server.groups.game import GroupGame, ScoreBenefit
from fedtally.server.groups.merge_split import EXHAUSTIVE_UP_TO, Partition
from fedtally.server.groups.optimum import Optimum, best_found
from fedtally.server.results import schema
from fedtally.server.results.separation import Caution, Gain, Separation
from fedtally.server.valuation.game import Game, cached, distinct_coalitions

# Retraining is asked about at most this many splits that were not made.
_OPEN_SPLITS: Final = 4
# With more holdouts to ask, as with many groups to merge, a search for the optimum takes minutes.
_MOST_JUDGES_TO_SEARCH: Final = 24


class CautiousGrouping(Grouping):
    """Version 2: members begin together, and each values a model by its own judge.

    It serves only the `forecast` benefit.
    """

    @cached_property
    def groups(self) -> tuple[schema.Group, ...]:
        """The groups that formed, with the best model's first."""
        plain = super().groups
        if len(plain) == 1:
            return plain
        largest, second = np.argsort(-self._groups.sum(axis=1), kind="stable")[:2]
        others = [second if rank == largest else largest for rank in range(len(plain))]
        return tuple(
            group.model_copy(
                update={"separation": self._separation(ours, other, plain[other].label)}
            )
            for group, ours, other in zip(plain, self._groups, others, strict=True)
        )

    def formation(self) -> schema.Formation:
        """Return the moves that formed the groups, and the evidence that a split needed."""
        [everyone] = self._everyone
        caution = Caution(
            chance=CHANCE,
            tried=len(self._search.parts_of(everyone)),
            judged_by=self._judges.judged_by(everyone),
        )
        return super().formation().model_copy(update={"caution": caution})

    def in_question(self) -> Booleans:
        """Return the groups, and then both sides of the splits that came nearest to being made."""
        rows = np.vstack([self._groups, self._search.open_splits(self._groups, _OPEN_SPLITS)])
        distinct = distinct_coalitions(rows)
        return distinct[~distinct.all(axis=1)]

    @cached_property
    def _judges(self) -> Judges:
        valuations = self._valuations
        assert valuations.forecast
        pooled = valuations.pooled if valuations.is_measured else ForecastJudge(valuations.forecast)
        return Judges(pooled, valuations.own or [None] * len(self._names))

    @cached_property
    def _payoffs(self) -> Payoffs:
        return Payoffs(self._judges, self._game)

    @cached_property
    def _search(self) -> CautiousSearch:
        return CautiousSearch(self._payoffs, self._is_mislabelled)

    def _form(self) -> Partition:
        return self._search.partition()

    def _benefit(self) -> ScoreBenefit:
        """Return what a model is worth to its members on average."""
        return self._priced(cached(self._judges.mean_scores))

    def _priced(self, scores: Game) -> ScoreBenefit:
        return ScoreBenefit(scores, self._settings.groups.point_value, *self._score_range)

    def _benefits_within(self, group: Booleans) -> Floats:
        return self._priced(self._judges.scores)(group[None])[0, group]

    def _own_scores(self, group: Booleans) -> list[float | None]:
        scores = self._judges.scores(group[None])[0]
        return [scores[m] if self._judges.has_own[m] else None for m in np.flatnonzero(group)]

    def _settings_within(self, size: int) -> Settings:
        """Sample a large group's values only as finely as its costs need."""
        settings = self._settings
        if settings.owners:  # an owner's few members divide its cost
            return settings
        tolerance = tolerance_for_costs(settings.valuation.tolerance, size)
        valuation = settings.valuation.model_copy(update={"tolerance": tolerance})
        return settings.model_copy(update={"valuation": valuation})

    def _common_benefits(self, groups: Booleans) -> Floats:
        """Return the models' worth by the pooled judge, since one holdout may just be easier."""
        assert self._scores
        return self._priced(self._scores)(groups)

    @property
    def _is_costly(self) -> bool:
        """Always, since every score needs its errors."""
        return True

    def _game_settings(self) -> GroupSettings:
        """Return the settings, with an exact optimum only while every split is tried."""
        settings = super()._game_settings()
        exact_up_to = min(settings.exact_up_to, EXHAUSTIVE_UP_TO)
        return settings.model_copy(update={"exact_up_to": exact_up_to})

    def _game_of_totals(self) -> GroupGame:
        """Return the game in which a group that didn't form counts only beyond its margin."""
        [everyone] = self._everyone
        in_full = {group.tobytes() for group in [*self._groups, everyone]}

        def cautious_scores(coalitions: Booleans) -> Floats:
            sizes = coalitions.sum(axis=1)
            errors = self._judges.total_errors(*self._judges.errors(coalitions, everyone))
            margins = margin(*errors, self._search.tries(everyone, sizes)) / sizes.clip(min=1)
            margins[[row.tobytes() in in_full for row in coalitions]] = 0
            scores: Floats = self._judges.mean_scores(coalitions) - margins
            return scores

        return replace(self._game, benefit=self._priced(cached(cautious_scores)))

    def _optimum(self, game: GroupGame) -> Optimum:
        groups = self._partition.groups
        if len(groups) > EXHAUSTIVE_UP_TO or sum(self._judges.has_own) > _MOST_JUDGES_TO_SEARCH:
            return best_found(game, [groups, self._everyone, self._alone])
        # The search asks for these one by one, and each call goes to every judge.
        likely = np.vstack([groups, self._everyone, ~self._everyone])
        game((likely[:, None] ^ self._alone).reshape(-1, len(self._alone)))
        return super()._optimum(game)

    def _separation(self, ours: Booleans, other: int, label: str) -> Separation:
        theirs = self._groups[other]
        return Separation(
            other=label,
            ours=self._gain(ours, ours | theirs),
            theirs=self._gain(theirs, ours | theirs),
            is_clear=self._search.is_clear(ours, theirs),
        )

    def _gain(self, side: Booleans, joined: Booleans) -> Gain:
        """Return what a group's members gain on average over training in a larger coalition."""
        both = np.stack([side, joined])
        sizes = both.sum(axis=1)
        apart, together = self._judges.scores(both)[:, side].mean(axis=1)
        errors = self._judges.total_errors(*self._judges.errors(side[None], joined))
        cost_apart, cost_together = self._game.cost(sizes) / sizes
        return Gain(
            members=self._names_in(side),
            gain=apart - together,
            error=np.hypot(*errors)[0] / sizes[0],
            judged_by=self._judges.judged_by(side),
            saving=cost_together - cost_apart,
            has_wrong_labels=bool(self._is_mislabelled[side].all()),
        )
