"""The requests that a study's hash covers. See "What a run may change" in docs/deployment.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, Literal, Self

from fedtally.common.limits import MAX_MEMBERS, MAX_TRAININGS
from fedtally.common.protocol.requests import (
    Embed,
    Evaluate,
    Payload,
    Personalise,
    Request,
    Train,
    TrainMany,
)
from fedtally.common.seeds import derive_seed
from fedtally.common.study.rules import VALIDATION, Rules, settings_of
from fedtally.common.study.settings import Settings

Work = Literal["teacher", "main", "extra", "prototypes", "judging", "personal"]
"""The kinds of work that a member counts. Those in the later rounds are counted for each round."""

WORK_WORDS: Final[dict[Work, str]] = {
    "teacher": "teachers to train",
    "main": "main models to train",
    "extra": "coalitions to retrain",
    "prototypes": "requests for prototypes",
    "judging": "models to judge",
    "personal": "models to fine-tune",
}

# A member isn't told how many others there are, on which `auto` depends. With 20 rounds or more,
# that chooses under 300 coalitions, and a member is in about half of them.
_AUTO_TRAININGS: Final = 256
# Eight starts, its own teacher, the teachers' average, everyone's model and its group's.
_OWN_MODELS_JUDGED: Final = 12
# For each member: its teacher, its group's model, and about one ensemble.
_OTHERS_MODELS_JUDGED: Final = 3 * MAX_MEMBERS + 2


def first_extractors(settings: Settings) -> int:
    """Return how many models a member embeds its data with in round one: any student, the probe."""
    return 2 if settings.valuation.space else 1


def fixes_recipe(settings: Settings) -> bool:
    """Tell whether a study has its deployed members hold to it, unless their kits say otherwise."""
    return settings.privacy.fixed_recipe or settings.privacy.epsilon is not None


@dataclass(frozen=True)
class Departure:
    """A field in which a request differs from the study's."""

    field: str
    asked: object
    agreed: object


@dataclass(frozen=True)
class Agreement:
    """What a study asks of each member, and how often."""

    settings: Settings
    has_validation: bool
    members: int = MAX_MEMBERS
    """The most that there can be."""

    @classmethod
    def of(cls, rules: Rules, members: int = MAX_MEMBERS) -> Self:
        """Return the agreement that these rules make."""
        return cls(settings_of(rules), bool(rules[VALIDATION]), members)

    def departure_of(self, request: Request, examples: int) -> Departure | None:
        """Return the first way in which a request is not the study's, for a member of this size."""
        match request:
            case Train(is_teacher=True):
                return _first_difference(request, Train.for_teacher(examples, self.settings))
            case Train():
                return self._departure_in_round(request)
            case TrainMany():
                return next(filter(None, map(self._departure_in_round, request.recipes)), None)
            case Embed():
                most = 1 if request.round else first_extractors(self.settings)
                if request.extractors > most:
                    return Departure("extractors", request.extractors, most)
                return self._departure_of_round(request.round, first=0)
            case Evaluate():
                return self._departure_of_metric(request.metric)
            case Personalise():
                of_recipe = _first_difference(request.recipe, Personalise.of(self.settings).recipe)
                return of_recipe or self._departure_of_metric(request.metric)
        return None

    def most(self, work: Work, round_number: int = 0) -> int:
        """Return how much of this work a member does in all of the study's runs together."""
        return self.settings.privacy.max_runs * self.in_a_run(work, round_number)

    def in_a_run(self, work: Work, round_number: int = 0) -> int:
        """Return the most of this work that one undisturbed run asks of a member."""
        settings = self.settings
        has_teachers = settings.valuation.method != "space-avg"
        has_holdout = settings.data.holdout is not None
        match work:
            case "teacher":
                return int(has_teachers)
            case "main":
                # Its group's, everyone's if that is retrained, and SPACE(Avg)'s in round one.
                return 1 + bool(self._trainings) + (not has_teachers)
            case "extra":
                return self._trainings
            case "prototypes":
                is_asked = not round_number or settings.training.weights == "dynamic"
                return int(is_asked and self.has_validation and settings.data.task_type.has_classes)
            case "judging":
                others = _OTHERS_MODELS_JUDGED if settings.privacy.models_travel else 0
                return _OWN_MODELS_JUDGED + self._trainings + others if has_holdout else 0
            case "personal":
                return int(has_holdout and settings.training.personal_epochs > 0)

    @property
    def _trainings(self) -> int:
        """The most retrained coalitions that a member can be in."""
        retrain = self.settings.valuation.retrain
        if isinstance(retrain, int):
            return min(retrain, MAX_TRAININGS)
        every_one_and_repeats: int = 2 ** (self.members - 1) + self.members
        return min(every_one_and_repeats, _AUTO_TRAININGS if retrain == "auto" else MAX_TRAININGS)

    @cached_property
    def _seeds_of_repeats(self) -> frozenset[int]:
        repeats = range(1, min(self.most("extra"), MAX_TRAININGS) + 1)
        return frozenset(derive_seed(self.settings.seed, "repeat", repeat) for repeat in repeats)

    def _departure_in_round(self, recipe: Train) -> Departure | None:
        agreed = Train.in_round(recipe.round, self.settings)
        if recipe.seed != agreed.seed and recipe.seed in self._seeds_of_repeats:
            agreed = agreed.model_copy(update={"seed": recipe.seed})
        return self._departure_of_round(recipe.round, first=1) or _first_difference(recipe, agreed)

    def _departure_of_round(self, number: int, first: int) -> Departure | None:
        last = self.settings.training.rounds
        return None if first <= number <= last else Departure("round", number, last)

    def _departure_of_metric(self, metric: str) -> Departure | None:
        agreed = self.settings.valuation.metric
        return None if metric == agreed else Departure("metric", metric, agreed)


def _first_difference(asked: Payload, agreed: Payload) -> Departure | None:
    for field, value in agreed:
        if getattr(asked, field) != value:
            return Departure(field, getattr(asked, field), value)
    return None
