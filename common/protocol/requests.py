"""What the coordinator can ask of a member, and what the member says of itself."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Final, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.images.appearance import ImageAnomaly
from fedtally.common.limits import MAX_MEMBER_EXAMPLES
from fedtally.common.privacy.teacher_rate import teacher_rate
from fedtally.common.protocol.column_shifts import ColumnShift
from fedtally.common.seeds import derive_seed
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.models import StableModel

# A teacher that has had both this many epochs and this many steps gains little from more.
_ENOUGH_EPOCHS: Final = 10
_ENOUGH_STEPS: Final = 2000
# A thinned teacher keeps at least this many examples in a batch, and passes over its data.
_THINNEST_BATCH: Final = 8
_FEWEST_PASSES: Final = 2

Judging = Literal["first-judging", "last-judging"]


class Payload(StableModel):
    """The base of a message's body. A field that the reader doesn't know is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Request(Payload):
    """The base of everything that the coordinator can ask."""

    message_type: ClassVar[str]
    """Never one of Flower's default types, so that the handlers can join an existing app's."""


class NameQuery(Request):
    """Asks a node for its `Name`. Nodes with a kit have a registered name, and are not asked."""

    message_type = "query.fedtally_name"


class Name(Payload):
    """What a node calls itself."""

    first_fields = "name"

    name: str


class ProfileQuery(Request):
    """Asks a member for the arrays of its `Profile`."""

    message_type = "query.fedtally_hello"


class StatusQuery(Request):
    """Asks whether a member could take part, in place of a profile, which would spend budget."""

    message_type = "query.fedtally_status"


class Limits(Payload):
    """The work that a member accepts, if limited. It comes with its profile and extra models."""

    first_fields = "extra_models"

    extra_models: NonNegativeInt
    """The most coalitions to retrain with, besides that of everyone."""


@dataclass(frozen=True)
class LocalRound:
    """Training at one learning rate, with a fresh optimiser."""

    number: int
    """From 1."""
    epochs: int
    learning_rate: float


class Train(Request):
    """Asks a member to train the weights that come with it, and to send them back.

    It holds the whole recipe, since a member's copy of the study lacks what `--set` has changed.
    """

    message_type = "train.fedtally"

    first_fields = "seed round epochs restart_every batch_size learning_rate momentum"

    seed: int
    round: int
    """0 for the teacher."""
    epochs: int
    restart_every: int
    """The epochs in a round, after which the optimiser starts afresh."""
    batch_size: int
    learning_rate: float
    """Before the schedule lowers it."""
    momentum: float
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    weight_decay: float = 0.0
    cosine_rounds: NonNegativeInt = 0
    """The rounds that a cosine schedule spans, or 0 for a constant learning rate."""
    class_weights: Literal["none", "balanced"] = "none"
    proximal: float = 0.0
    loss: str = ""
    server_optimizer: Literal["average", "adam", "yogi"] = "average"
    """Only a teacher takes this step itself."""
    server_learning_rate: float = 0.01
    thinning: PositiveInt = 1
    """How many times smaller than `batch_size` a teacher's batches are, in as many steps."""

    @classmethod
    def in_round(cls, round_number: int, settings: Settings) -> Self:
        """Return the request for one of the later rounds."""
        recipe = settings.training
        return cls(
            seed=settings.seed,
            round=round_number,
            epochs=recipe.local_epochs,
            restart_every=recipe.local_epochs,
            batch_size=recipe.batch_size,
            learning_rate=recipe.learning_rate,
            momentum=recipe.momentum,
            optimizer=recipe.optimizer,
            weight_decay=recipe.weight_decay,
            cosine_rounds=recipe.rounds if recipe.schedule == "cosine" else 0,
            class_weights=recipe.class_weights,
            proximal=recipe.proximal,
            loss=settings.model.loss,
            server_optimizer=recipe.server_optimizer,
            server_learning_rate=recipe.server_learning_rate,
        )

    @classmethod
    def for_teacher(cls, examples: int, settings: Settings) -> Self:
        """Return the request for a teacher: the member going through all the rounds alone."""
        recipe = settings.training
        epochs = recipe.rounds * recipe.local_epochs
        steps_per_epoch = math.ceil(examples / recipe.batch_size)
        # A server optimiser moves a model about as far in any round, however many steps it has.
        if recipe.server_optimizer == "average":
            epochs = min(epochs, max(_ENOUGH_EPOCHS, _ENOUGH_STEPS // steps_per_epoch))
        epochs = recipe.teacher_epochs or epochs
        # A teacher with more or fewer rounds than the study still goes through the whole schedule.
        rounds = math.ceil(epochs / recipe.local_epochs) if recipe.schedule == "cosine" else 0
        rate = teacher_rate(settings, epochs * steps_per_epoch)
        changes = {"epochs": epochs, "cosine_rounds": rounds, "learning_rate": rate}
        changes["thinning"] = _teacher_thinning(examples, epochs, settings)
        return cls.in_round(0, settings).model_copy(update=changes)

    @property
    def is_teacher(self) -> bool:
        """Whether it asks for a teacher, and not for one of the later rounds."""
        return self.round == 0

    def local_rounds(self) -> list[LocalRound]:
        """Return the rounds that it asks for: one, or a teacher's, whose last may be short."""
        rounds = []
        first = 1 if self.is_teacher else self.round
        for number, done in enumerate(range(0, self.epochs, self.restart_every), start=first):
            rate = self.learning_rate
            if self.cosine_rounds:
                rate *= (1 + math.cos(math.pi * (number - 1) / self.cosine_rounds)) / 2
            rounds.append(LocalRound(number, min(self.restart_every, self.epochs - done), rate))
        return rounds


def _teacher_thinning(examples: int, epochs: int, settings: Settings) -> int:
    """Return as much of `training.teacher-thinning` as leaves the expected step the same."""
    recipe = settings.training
    # Adam divides a step by its noise, and other losses may compare the examples of a batch.
    is_plain_sgd = (
        (recipe.optimizer, recipe.server_optimizer) == ("sgd", "average")
        and recipe.class_weights == "none"
        and settings.data.task_type.has_classes
        and not settings.model.loss
        and settings.privacy.epsilon is None
    )
    batch = min(recipe.batch_size, examples)
    most = min(recipe.teacher_thinning, batch // _THINNEST_BATCH, epochs // _FEWEST_PASSES)
    return max(1, most) if is_plain_sgd else 1


class TrainMany(Request):
    """Asks a member to train several models. common/protocol/many_models.py has the arrays.

    It has the message type of `Train`, so that a release from before it says that it can't read it.
    """

    message_type = Train.message_type

    first_fields = "recipes may_stack"

    recipes: tuple[Train, ...] = Field(min_length=1)
    may_stack: tuple[bool, ...]
    """For each model, whether it may be trained in a stack, which changes its last bits."""

    @model_validator(mode="after")
    def _one_flag_for_each_model(self) -> Self:
        if len(self.may_stack) != len(self.recipes):
            raise ValueError("may_stack needs a value for each recipe")
        return self

    @property
    def extra_models(self) -> int:
        """The number of its models besides the main one, which is never stacked."""
        return len(self.recipes) if all(self.may_stack) else len(self.recipes) - 1


class Embed(Request):
    """Asks a member for its prototypes under the feature extractors that come with it."""

    message_type = "evaluate.fedtally"

    first_fields = "extractors round"

    extractors: int
    """The weights and the means are stacked along a first axis of this length."""
    round: int = 0
    """0 in round one."""
    radii: tuple[Annotated[float, Field(gt=0, allow_inf_nan=False)], ...] = ()
    """Under a privacy budget, that of each extractor's `FeatureBound`. Its centre is an array."""


class Evaluate(Request):
    """Asks a member for statistics of the models that come with it, on its holdout.

    common/protocol/evaluations.py has the arrays of the request and of its answer.
    """

    message_type = "evaluate.fedtally_holdout"

    first_fields = "models metric foreign receipted"

    models: int = Field(gt=0)
    """The weights are stacked along a first axis of this length."""
    metric: str
    """As in `valuation.metric`, which `--set` may have changed."""
    foreign: bool
    """Whether some model was trained without this member."""
    receipted: bool
    """Whether the answer goes in the member's receipt."""
    release: Judging | None = None
    """Under a privacy budget, the item of the plan that pays for the answer."""
    portion: float = Field(default=1.0, ge=1e-9, le=1)
    """The fraction of that item which it spends."""


class Personalise(Request):
    """Asks a member to fine-tune a model and keep it, and for its statistics as in `Evaluate`."""

    message_type = "train.fedtally_personal"

    first_fields = "recipe metric"

    recipe: Train
    metric: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the request for the study's recipe, with a rate that falls in each epoch."""
        epochs = settings.training.personal_epochs
        changes = {
            "seed": derive_seed(settings.seed, "personalise"),
            "epochs": epochs,
            "restart_every": 1,
            "cosine_rounds": epochs,
            "proximal": 0.0,  # it is meant to move away from the joint model
        }
        recipe = Train.in_round(1, settings).model_copy(update=changes)
        return cls(recipe=recipe, metric=settings.valuation.metric)


class Deliver(Request):
    """Gives a member the finished model of its own group to keep."""

    message_type = "query.fedtally_model"


def counts_repeats(settings: Settings) -> bool:
    """Tell whether a study's profiles have `repeats`, which release 0.1.0 didn't send.

    One record can change many matches, so they aren't counted under a privacy budget.
    """
    return settings.versions.of("findings") >= 2 and settings.privacy.epsilon is None


class Profile(Payload):
    """What a member discloses of its data."""

    first_fields = "examples counts oddities"

    examples: int = Field(gt=0, le=MAX_MEMBER_EXAMPLES)
    counts: tuple[NonNegativeInt, ...]
    """Examples of each class, with 0 for a class that the member withholds."""
    oddities: tuple[ColumnAnomaly, ...] = ()
    """The anomaly, if any, of each of a table's columns."""
    summary: tuple[float, ...] = ()
    """Its task type's summary of its targets. A task with `counts` has none."""
    image_anomaly: ImageAnomaly | None = None
    """How its images are unlike the study's. None: the study doesn't compare them."""
    column_shifts: tuple[ColumnShift, ...] = ()
    """How far each of a table's columns lies from the study's. Empty under version 1's findings."""
    repeats: int | None = Field(default=None, ge=0, le=9)
    """The tenths of its examples that repeat another, beyond chance. None: they aren't counted."""

    @model_validator(mode="after")
    def _counts_fit(self) -> Self:
        if not self.counts:
            return self
        if sum(self.counts) > self.examples:
            raise ValueError("the class counts exceed the examples")
        smallest = min(filter(None, self.counts), default=self.examples + 1)
        if self.withheld > self.counts.count(0) * (smallest - 1):
            raise ValueError("a withheld class would be as large as one that is disclosed")
        return self

    @property
    def withheld(self) -> int:
        """The number of its examples that are in classes too small to disclose."""
        return self.examples - sum(self.counts) if self.counts else 0

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        """Return the profile that was sent as these arrays, or raise a `ValueError`."""
        sent = {name: array.tolist() for name, array in arrays.items()}
        return cls.model_validate(sent, strict=False)

    def contradicts(self, other: "Profile") -> bool:
        """Tell whether two profiles must be of different data, whichever classes each withholds."""
        if len(self.counts) != len(other.counts):
            return True
        pairs = list(zip(self.counts, other.counts, strict=True))
        if any(first and second and first != second for first, second in pairs):
            return True
        return all(first and second for first, second in pairs) and self.examples != other.examples

    def arrays(self) -> Arrays:
        """Return the profile as it is sent, and as a receipt hashes it."""
        arrays: Arrays = {
            "examples": np.array(self.examples),
            "counts": np.array(self.counts, dtype=np.int64),
            "oddities": np.array(self.oddities, dtype=np.int64),
        }
        if self.summary:
            arrays["summary"] = np.array(self.summary, dtype=np.float64)
        if self.column_shifts:
            arrays["column_shifts"] = np.array(self.column_shifts, dtype=np.int64)
        if self.image_anomaly is not None:
            arrays["image_anomaly"] = np.array(self.image_anomaly, dtype=np.int64)
        if self.repeats is not None:
            arrays["repeats"] = np.array(self.repeats, dtype=np.int64)
        return arrays
