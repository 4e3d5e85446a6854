"""The settings of study.toml: each one's default, and the comment that explains it to users.

A default is what a study without that key has always done, so it never changes. A better choice for
new studies goes in `drafting.new_study_settings`.
"""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, Final, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from fedtally.common.data.spec import DataSettings, names_a_function
from fedtally.common.limits import MAX_WAIT_SECONDS
from fedtally.common.study.owners import OWNERS, Owners
from fedtally.common.study.versions import VersionSettings
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.common.util.models import Section

PRESETS: Final = ("linear", "mlp", "cnn", "resnet18", "resnet18-groupnorm", "unet")

_MAX_NAME: Final = 200
# These go into a kit's requirements, where anything else could be an option or an address.
_PINNED_PACKAGE: Final = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?==[0-9][\w.+]*", re.ASCII)

Utility = Literal["logistic", "linear"]
MethodName = Literal["forecast", "space", "space-avg"]
Retrain = NonNegativeInt | Literal["all", "auto"]
Plan = Literal["one", "each", "best"]
CostRule = Literal["size", "accuracy", "shapley"]


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


class ModelSettings(Section):
    """The model that everyone trains."""

    first_fields = "name taps files"

    name: str = "mlp"
    """linear, mlp, cnn, resnet18, resnet18-groupnorm, unet, or task:FUNCTION for a function that
    returns a module."""
    taps: tuple[str, ...] = ()
    """Layers whose outputs the student learns. Empty: the last with weights before the head."""
    files: tuple[str, ...] = ()
    """Files or folders here that task.py reads, such as pretrained weights. Kits get a copy."""
    packages: tuple[str, ...] = ()
    """What task.py imports beyond fedtally's own packages, as name==version. Kits install them."""
    send: Literal["all", "trainable"] = "all"
    """Send and store all weights, or leave out the frozen ones, which each party builds itself."""
    start: str = ""
    """A model file in this folder to start from. Empty: the weights that it is built with."""
    loss: str = ""
    """task:FUNCTION, for a function in task.py from outputs and targets. Empty: the task's own."""

    @field_validator("loss")
    @classmethod
    def _function(cls, loss: str) -> str:
        if loss and not names_a_function(loss):
            raise ValueError("use task:FUNCTION")
        return loss

    @field_validator("files")
    @classmethod
    def _inside_the_study(cls, files: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_is_inside, files)):
            raise ValueError("give paths inside the study's folder")
        return files

    @field_validator("start")
    @classmethod
    def _file_inside_the_study(cls, start: str) -> str:
        if not _is_inside(start):
            raise ValueError("copy the file into the study's folder, and give its path from there")
        return start

    @field_validator("packages")
    @classmethod
    def _pinned(cls, packages: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_PINNED_PACKAGE.fullmatch, packages)):
            raise ValueError("write each as name==version, such as timm==1.0.32")
        return packages

    @field_validator("name")
    @classmethod
    def _preset_or_function(cls, name: str) -> str:
        if name not in PRESETS and not names_a_function(name):
            raise ValueError(f"use {', '.join(PRESETS)} or task:FUNCTION")
        return name


class TrainingSettings(Section):
    """FedAvg after round one. Teachers use the same optimiser."""

    first_fields = (
        "rounds local_epochs teacher_epochs batch_size learning_rate momentum start weights "
        "selection draws share_blend groups"
    )

    rounds: PositiveInt = 20
    """Rounds of FedAvg after the report."""
    local_epochs: PositiveInt = 1
    """Passes over a member's data in each of those rounds."""
    teacher_epochs: PositiveInt | None = None
    """Passes in round one. Default: rounds x local-epochs. Above 10, it stops at 2,000 steps."""
    teacher_thinning: PositiveInt = 1
    """Under plain SGD, a teacher saves time by batches up to this many times smaller."""
    batch_size: PositiveInt = 32
    """Examples in a step of the optimiser."""
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    """What members train with. It starts afresh in each round."""
    learning_rate: float = Field(default=0.05, gt=0)
    """The optimiser's learning rate. Adam and AdamW need about 0.001."""
    momentum: float = Field(default=0.5, ge=0, lt=1)
    """SGD's momentum, which starts from rest in each round."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The optimiser's weight decay."""
    schedule: Literal["constant", "cosine"] = "constant"
    """Keep the learning rate, or lower it from round to round along half a cosine."""
    class_weights: Literal["none", "balanced"] = "none"
    """Weight each member's loss so that its own classes count equally."""
    proximal: float = Field(default=0.0, ge=0)
    """FedProx's mu: how hard local training is pulled back to the round's model. 0 is off."""
    server_optimizer: Literal["average", "adam", "yogi"] = "average"
    """Take the members' average, or step towards it as FedAdam or FedYogi does."""
    server_learning_rate: float = Field(default=0.01, gt=0)
    """The size of FedAdam's or FedYogi's step."""
    start: Literal["initial", "student"] = "initial"
    """Where training starts. Starting from the student shows members its head."""
    weights: Literal["size", "static", "dynamic", "fitted"] = "size"
    """By examples, round one's shares, SPACE's shares anew each round, or the best forecast."""
    selection: Literal[
        "all", "multinomial", "clustered-size", "clustered-update", "clustered-prototype"
    ] = "all"
    """Who trains in a round: everyone, or members drawn by their weights."""
    draws: PositiveInt | None = None
    """Draws a round, unless selection is all. Unset: half of the group, rounded up."""
    share_blend: float = Field(default=0.5, ge=0, le=1)
    """How far clustered-prototype moves the chance of a draw from weights to shares."""
    groups: Plan = "one"
    """Train one model with everyone, a model for each group, or only the best group's."""
    personal_epochs: NonNegativeInt = 0
    """Passes in which each member with a holdout fine-tunes its final model. 0 is off."""


class AmalgamationSettings(Section):
    """How the coordinator distils the teachers into the student, on the validation set."""

    first_fields = (
        "epochs min_steps batch_size learning_rate prediction_weight feature_weight "
        "reconstruction_weight width draws group_size cache_megabytes"
    )

    start: Literal["initial", "probe"] = "initial"
    """What the student starts from: the initial model, or the teachers' average."""
    epochs: PositiveInt = 15
    """Passes over the validation set."""
    min_steps: PositiveInt = 300
    """A small validation set gets more passes, up to this many steps."""
    batch_size: PositiveInt = 64
    """Examples in a step of Adam."""
    learning_rate: float = Field(default=3e-3, gt=0)
    """The peak of Adam's one-cycle schedule."""
    prediction_weight: float = Field(default=1.0, ge=0)
    """Weight of matching the best teacher's prediction."""
    feature_weight: float = Field(default=1.0, ge=0)
    """Weight of matching the teachers' projected features."""
    reconstruction_weight: float = Field(default=0.05, ge=0)
    """Weight of recovering a teacher's features from their projection."""
    width: PositiveInt = 64
    """Size of the common space that features are projected into."""
    draws: PositiveInt = 16
    """Examples in each step whose features are matched to those of that step's teacher."""
    group_size: int = Field(default=100, ge=2)
    """Teachers amalgamated at once. More than this go through a hierarchy."""
    cache_megabytes: int = Field(default=2048, ge=0)
    """Memory for the validation set and the teachers' features. The rest is kept on disk."""


class ValuationSettings(Section):
    """How members are valued."""

    first_fields = (
        "method metric utility steepness threshold exact_up_to tolerance max_coalitions prune_below"
    )

    method: MethodName = "forecast"
    """Score by forecast accuracy, or by SPACE's prototypes after one round or a whole training."""
    space: bool = True
    """Under forecast, whether to train the student and show SPACE's shares beside the others."""
    metric: str = "accuracy"
    """accuracy, balanced-accuracy, auroc, average-precision, log-loss, r2, c-index or dice. Or
    task:FUNCTION, for a function in task.py from targets and predictions to a score."""
    baseline: Literal["chance", "no-data"] = "chance"
    """Count values from guessing, or the better of a constant answer and the starting model."""
    retrain: Retrain = 0
    """Coalitions to train for real beside the main model, which correct the shares: a number,
    all, or auto to go by the sizes of the model and the data."""
    smallest_coalition: PositiveInt = 1
    """No coalition of fewer members is retrained, since its model shows much of each one's."""
    utility: Utility | None = None
    """A logistic of the score, or the score. Unset: logistic for SPACE, linear for forecast."""
    steepness: float = Field(default=100.0, gt=0, le=400)
    """The logistic's growth rate."""
    threshold: float = Field(default=0.95, ge=0, le=1)
    """The logistic's midpoint."""
    exact_up_to: int | None = Field(default=None, ge=0, le=24)
    """Score every coalition up to this many members. Unset: 20 for SPACE, 12 to 15 otherwise."""
    tolerance: float = Field(default=0.02, gt=0)
    """Sample until each standard error is below this fraction of the mean absolute value."""
    max_coalitions: PositiveInt = 50_000
    """Stop sampling after about this many coalitions, precise enough or not."""
    prune_below: float = Field(default=0.0, ge=0, lt=1)
    """Skip the subsets of a coalition worth less than this fraction of everyone's. 0 is off."""

    @field_validator("retrain", mode="plain")
    @classmethod
    def _count_or_word(cls, retrain: object) -> object:
        if retrain not in ("all", "auto") and not (type(retrain) is int and retrain >= 0):
            raise ValueError("use a number of coalitions, all or auto")
        return retrain

    @field_validator("metric")
    @classmethod
    def _known_or_function(cls, metric: str) -> str:
        if metric not in METRICS and not names_a_function(metric):
            raise ValueError(f"use {', '.join(METRICS)} or task:FUNCTION")
        return metric


class GroupSettings(Section):
    """The game that decides who should train together."""

    first_fields = (
        "benefit order benefit_goes_to point_value benefit_scale benefit_rate pair_cost "
        "member_cost exact_up_to"
    )

    benefit: Literal["forecast", "quality", "size"] | None = None
    """Price a model by accuracy, sound examples or all. Unset: forecast; quality for space-avg."""
    order: Literal["utility", "pareto"] = "pareto"
    """Merge or split when total utility rises, or only when no member loses as well."""
    benefit_goes_to: Literal["each-member", "group"] = "each-member"
    """Every member gets the model's whole benefit, or the group gets it once."""
    point_value: float = Field(default=1.0, gt=0, le=1e12)
    """Under forecast, what a point of accuracy is worth to a member, in the costs' units."""
    benefit_scale: float = Field(default=10.0, gt=0, le=1e12)
    """Otherwise, a model of q examples is worth benefit-scale * log(1 + benefit-rate * q)."""
    benefit_rate: float | None = Field(default=None, gt=0, le=1e12)
    """Unset: one over the mean number of examples a member."""
    pair_cost: float = Field(default=0.05, ge=0, le=1e12)
    """A group of s members costs pair-cost * s^2 + member-cost * s."""
    member_cost: float = Field(default=0.2, ge=0, le=1e12)
    """What one member's taking part costs."""
    exact_up_to: int = Field(default=18, ge=0, le=20)
    """Find the best of all partitions up to this many members. Beyond, search and give a bound."""


class SettlementSettings(Section):
    """How `fedtally settle` divides money. Shares come from valuation.method."""

    first_fields = "currency decimals base_fee absent cost_rule"

    currency: str = Field(default="", max_length=12)
    """A name for the currency, such as EUR, to show beside amounts."""
    decimals: int = Field(default=2, ge=0, le=8)
    """The currency's decimal places: 2 for cents, 0 for yen."""
    base_fee: float = Field(default=0.0, ge=0, lt=1e12)
    """Paid from the pool to each scored member, before the rest goes by shares."""
    absent: Literal["nothing", "base-fee", "even-split"] = "nothing"
    """What a member that wasn't scored gets. An even split is the pool over all members."""
    cost_rule: CostRule = "shapley"
    """What counts as a member's contribution to its group. More of it means less to pay."""
    point_price: float | None = Field(default=None, gt=0, lt=1e12)
    """What a point of score is worth to a member, in money. Unset: give the break-even price."""

    @model_validator(mode="after")
    def _fee_can_be_paid(self) -> Self:
        if round(self.base_fee, self.decimals) != self.base_fee:
            raise ValueError(f"base-fee has more than the currency's {self.decimals} decimals")
        return self


class PrivacySettings(Section):
    """What members keep back."""

    first_fields = "min_class_size"

    min_class_size: PositiveInt = 5
    """A member sends no prototype or count for a class with fewer."""
    exact_total: bool = True
    """Whether a member's total has all its withheld examples, whose number then follows from it."""
    models_travel: bool = False
    """Whether members judge other members' models on their holdouts, and so get to see them."""
    fixed_recipe: bool = False
    """Whether a deployed member refuses requests that this file doesn't ask for, as it does under
    a budget. `fedtally run --set` then can't change its work, unless its kit allows changes."""
    max_runs: int = Field(default=5, ge=1, le=1000)
    """Such a member answers enough different requests for this many runs, and no more."""
    epsilon: float | None = Field(default=None, ge=0.1, le=1000)
    """Each record's differential privacy budget for the whole run. Unset: no noise is added."""
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)
    """The chance that goes with epsilon. Keep it well under one over a member's records."""
    clip: float = Field(default=1.0, gt=0)
    """Under a budget, the greatest length of one record's gradient."""
    rounds_fraction: float = Field(default=0.4, ge=0.01, le=0.95)
    """The fraction of a budget for the later rounds. Round one, and so the shares, get the rest."""


class FederationSettings(Section):
    """What the coordinator does about members that fail."""

    first_fields = "deadline grace quorum"

    deadline: float = Field(default=3600.0, gt=0, le=MAX_WAIT_SECONDS)
    """Seconds that a member has for each request, or for each model in one that has several."""
    grace: float = Field(default=120.0, ge=0, le=MAX_WAIT_SECONDS)
    """Seconds for members to connect when a run starts, and for messages to travel."""
    quorum: PositiveInt = 1
    """The run stops when fewer members than this are still answering."""


class SimulationSettings(Section):
    """Simulated members. Both runtimes give the same numbers at the same thread count."""

    first_fields = "threads"

    threads: PositiveInt = 1
    """CPU threads for each simulated member."""


class Settings(Section):
    """The whole of study.toml."""

    first_fields = (
        "format seed data model training amalgamation valuation groups settlement privacy "
        "federation simulation"
    )

    format: Literal[1] = 1
    """The version of this file's format."""
    name: str = Field("", max_length=_MAX_NAME)
    """What the report calls the study. It is not in the study's hash."""
    seed: int = 0
    """All randomness derives from this."""
    data: DataSettings
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    amalgamation: AmalgamationSettings = AmalgamationSettings()
    valuation: ValuationSettings = ValuationSettings()
    groups: GroupSettings = GroupSettings()
    settlement: SettlementSettings = SettlementSettings()
    privacy: PrivacySettings = PrivacySettings()
    federation: FederationSettings = FederationSettings()
    simulation: SimulationSettings = SimulationSettings()
    versions: VersionSettings = VersionSettings()
    owners: Owners = None
    """A table from an owner's name to its members. An owner is valued and paid as one, and that is
    divided among its members. A member that isn't listed is its own owner."""

    @model_validator(mode="after")
    def _owners_are_not_pruned(self) -> Self:
        if self.owners and self.valuation.prune_below:
            raise ValueError("valuation.prune-below can't be used with owners. Set it to 0")
        return self

    @model_validator(mode="after")
    def _settings_suit_the_task(self) -> Self:
        task = self.data.task_type
        metric = self.valuation.metric
        if metric in METRICS and metric not in task.metrics:
            raise ValueError(
                f"valuation.metric = {metric} can't judge {task.name}. Use "
                f"{', '.join(task.metrics)} or task:FUNCTION"
            )
        if self.training.class_weights != "none" and not task.can_weight_classes:
            raise ValueError(f"{task.name} has no classes for training.class-weights to weight")
        return self

    @property
    def metric(self) -> Metric:
        """The study's metric. Only `Study.metric` can call the user's own."""
        metric = METRICS.get(self.valuation.metric, UserFunction)
        return metric(self.data.task_type, has_budget=self.privacy.epsilon is not None)

    def by_key(self) -> dict[str, Any]:
        """Return the settings under their dotted keys, without later ones at their defaults."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            if isinstance(value, dict) and name != OWNERS:  # owners' names are not settings
                flat |= {f"{name}.{key}": inner for key, inner in value.items()}
            else:
                flat[name] = value
        return flat

    def agreed(self) -> dict[str, Any]:
        """Return the settings that bear on results: all but the name, locations and operation."""
        local = {"name", "data.validation", "data.test", "federation", "simulation"}
        return {
            key: value
            for key, value in self.by_key().items()
            if local.isdisjoint((key, key.partition(".")[0]))
        }


def with_dotted_keys(table: Mapping[str, Any], by_key: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a table of settings, with these set in it."""
    merged = dict(table)
    for key, value in by_key.items():
        section, dot, name = key.partition(".")  # an owner's name may have more dots
        if not dot:
            merged[key] = value
        elif isinstance(merged.setdefault(section, {}), dict):  # anything else fails validation
            merged[section] = merged[section] | {name: value}
    return merged
