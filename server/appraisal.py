"""The members' values by every method that the evidence allows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.arrays import Floats
from fedtally.common.backend import HOST, Backend
from fedtally.common.seeds import generator
from fedtally.common.settings import Method
from fedtally.server.evidence import Evidence
from fedtally.server.forecast.game import Forecast
from fedtally.server.forecast.intervals import Doubt
from fedtally.server.valuation.game import Game, ends_of, remembered
from fedtally.server.valuation.members import value_members
from fedtally.server.valuation.shapley import Valuation
from fedtally.server.valuation.space import PrototypeGame


@dataclass(frozen=True)
class Appraisal:
    scores: Game
    """By the study's own method, as is `valuation`."""
    valuation: Valuation
    space: Valuation
    forecast: Valuation | None = None
    doubt: Doubt | None = None
    accuracies: Game | None = None
    """The forecast, whichever method values members."""
    by_class: Floats | None = None

    @classmethod
    def of(cls, evidence: Evidence, backend: Backend = HOST) -> Self:
        settings = evidence.minutes.settings
        members, method = len(evidence.examples), settings.valuation.method

        def value(game: Game, by: Method) -> Valuation:
            rules, rng = settings.valuation.for_method(by), generator(settings.seed, "shapley")
            return value_members(game, members, rules, rng)

        prototype_game = PrototypeGame(evidence.prototypes, evidence.validation_means, backend)
        space = value(prototype_game, "space" if method == "forecast" else method)
        if evidence.predictions is None:
            return cls(prototype_game, space, space)

        game = Forecast(evidence, settings.seed, backend)
        forecast = value(game, "forecast")
        accuracies = remembered(game.accuracies)
        chance, together = ends_of(accuracies, members)
        is_linear = settings.valuation.for_method("forecast").utility == "linear"
        gain = forecast.values.clip(min=0).sum() if is_linear else together - chance
        doubt = Doubt.of(forecast, gain, evidence.effective_validation, evidence.minutes.labelled)
        own = (accuracies, forecast) if method == "forecast" else (prototype_game, space)
        return cls(*own, space, forecast, doubt, accuracies, game.by_class())

    def intervals(self) -> Floats | None:
        """The forecast's, stretched where SPACE's share is the one reported and lies outside."""
        if self.doubt is None:
            return None
        (low, high), shares = self.doubt.intervals().T, self.valuation.shares
        return np.column_stack([np.minimum(low, shares), np.maximum(high, shares)])
