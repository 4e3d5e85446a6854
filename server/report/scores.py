"""How every page and summary names, defines and shows a score by the study's metric."""

from dataclasses import dataclass
from typing import Final, Self

from fedtally.common.study.settings import Settings
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.common.util.wording import number, percent, significant

MEASURED_ON: Final = {
    "test": "test set",
    "validation": "validation set",
    "holdouts": "members' holdouts",
}

DEFINITIONS: Final = {
    "accuracy": "Accuracy is the part of the examples whose class the model gets right.",
    "balanced-accuracy": (
        "Every accuracy here is balanced: the part of each class that is right, averaged over the "
        "classes."
    ),
    "auroc": (
        "AUROC is the chance that the model ranks a positive example above a negative one: 0.5 is "
        "a coin toss, and 1 is perfect."
    ),
    "average-precision": (
        "Average precision is the part of the model's top-ranked examples that are positive, "
        "averaged over the places where the list could be cut: 1 is perfect."
    ),
    "log-loss": (
        "Log loss is a penalty for giving the truth a low probability: lower is better, and 0 is "
        "perfect."
    ),
    "r2": (
        "R2 is the part of the targets' variance that the model explains: always answering their "
        "mean gives 0, and 1 is perfect."
    ),
    "c-index": (
        "The C-index is the chance that, of two examples, the model gives the higher risk to the "
        "one whose event came first: 0.5 is a coin toss, and 1 is perfect."
    ),
    "dice": (
        "Dice is how far the regions that the model marks overlap the true ones, without the "
        "background: 0 is no overlap, and 1 is perfect."
    ),
    UserFunction.name: "{name} is the study's own measure, in its task.py: higher is better.",
}
"""For each metric, a sentence that defines it for a reader who has never met it."""

_SAMPLED_PIXELS: Final = (
    "Shares, forecasts and scores alone are from a sample of the validation set's pixels, unless "
    "that set is small. The trained models are scored on every pixel."
)
# These judge one class at a time, against the rest.
_ONE_CLASS_AT_A_TIME: Final = ("auroc", "average-precision")


@dataclass(frozen=True)
class ScoreWords:
    """The words and the number format for one study's scores."""

    metric: Metric
    name: str
    """What a sentence calls the metric. The user's own function goes by its name."""
    counts_from_chance: bool
    """Otherwise values count from the better of a constant answer and the starting model."""

    has_validation: bool

    @classmethod
    def of(cls, settings: Settings, has_validation: bool = True) -> Self:
        """Return the words for a study with these settings."""
        metric = settings.metric
        name = "accuracy" if metric.is_accuracy else metric.title
        if isinstance(metric, UserFunction):
            name = settings.valuation.metric.removeprefix("task:")
        return cls(metric, name, settings.valuation.baseline == "chance", has_validation)

    @property
    def heading(self) -> str:
        """The name at the start of a heading."""
        return self._opening(self.name)

    @property
    def axis_title(self) -> str:
        """The name on a chart, which tells balanced accuracy from plain."""
        return self._opening(self.metric.title) if self.metric.is_accuracy else self.heading

    @property
    def definition(self) -> str:
        """The sentences that define the metric."""
        task = self.metric.task
        text = DEFINITIONS[self.metric.name].format(name=self.name)
        if task.has_masks and self.has_validation:
            return f"{text} {_SAMPLED_PIXELS}"
        if self.metric.name not in _ONE_CLASS_AT_A_TIME:
            return text
        if not task.has_classes:
            return f"{text} It is averaged over the labels."
        if len(task.classes) > 2:
            return f"{text} It is averaged over the classes, with each in turn as the positive one."
        return text

    @property
    def point(self) -> str:
        """A sentence that defines a point, which values and benefits are counted in."""
        if self.metric.is_accuracy:
            return "A point is one more example right in a hundred."
        if self.metric.is_negated:
            return f"A point is 0.01 of {self.name}, which a positive value lowers."
        return f"A point is 0.01 of {self.name}."

    @property
    def baseline(self) -> str:
        """What values count from."""
        if not self.counts_from_chance:
            return "the better of a constant answer and the starting model"
        return "guessing at random" if self.metric.is_accuracy else "a constant answer"

    def as_known(self, score: float) -> float:
        """Return a score as people know the metric: a log loss is positive again."""
        return -score if self.metric.is_negated else score

    def show(self, score: float | None) -> str:
        """Format a score, and None as a dash."""
        if score is None or self.metric.is_accuracy:
            return percent(score)
        if isinstance(self.metric, UserFunction):  # its scale is unknown
            return significant(score)
        return number(self.as_known(score), 3)

    def named(self, score: float) -> str:
        """Format a score for a sentence, as in "AUROC 0.834". A percentage needs no name."""
        return self.show(score) if self.metric.is_accuracy else f"{self.name} {self.show(score)}"

    def effect(self, value: float) -> str:
        """Say what a member's value does to the score, as in "adds 1.20 points of AUROC"."""
        points = f"{abs(100 * value):.2f} points"
        if self.metric.is_negated:
            return f"{'lowers' if value >= 0 else 'raises'} the {self.name} by {points}"
        return f"{'adds' if value >= 0 else 'takes away'} {points} of {self.name}"

    def cost_rule(self, rule: str) -> str:
        """Return a cost rule's name. The one that the settings call accuracy goes by any metric."""
        return {"shapley": "Shapley", "accuracy": self.name}.get(rule, rule)

    def _opening(self, words: str) -> str:
        return words if isinstance(self.metric, UserFunction) else words[0].upper() + words[1:]
