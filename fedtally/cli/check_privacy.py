"""What `fedtally check` says under a privacy budget: the guarantee, the plan and its noise.

It works out the noise from the plan, and draws none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.cli.terminal import numbers_table
from fedtally.client.privacy.ledger import read_account
from fedtally.client.privacy.units import row_weights
from fedtally.client.site import Site
from fedtally.common.errors import InputError
from fedtally.common.model.trial import SentSize
from fedtally.common.privacy.accounting import noise_for
from fedtally.common.privacy.plan import Plan, Release
from fedtally.common.privacy.sampling import Sampling
from fedtally.common.privacy.sums import count_threshold
from fedtally.common.privacy.wording import RELEASE_TITLES, unit_in_words
from fedtally.common.protocol.agreement import first_extractors
from fedtally.common.protocol.column_shifts import summarises_columns
from fedtally.common.protocol.requests import Train
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Floats
from fedtally.common.util.console import stdout
from fedtally.common.util.wording import counted, percent, significant
from fedtally.deploy.services.remaining import describe_limit

SPENDING: Final = "With each answer, the site's limit and how much of that is used."
# A count within this many of the noise's deviations above the threshold may still fall under it.
_NEAR_THRESHOLD: Final = 2


def guarantee(settings: Settings, plan: Plan) -> Iterator[str]:
    """Yield the sentences on what the budget promises, and for which unit."""
    yield (
        f"Differential privacy at epsilon {plan.budget.epsilon:g} and delta {plan.budget.delta:g}, "
        f"for the whole run, and for {unit_in_words(settings.data)}. The site adds the noise "
        "itself. Whatever the coordinator asks, it keeps to its own limit, which is by default the "
        "budget of its first study."
    )
    if not settings.data.identifier_column:
        yield "The study names no identifier, so a person with several rows is protected far less."
    yield (
        "It doesn't cover what is true of the site as a whole, whether a request fails, how long "
        "an answer takes, or that the data has changed. The security sheet has the full list."
    )


def limit_of_kit(kit: Path, settings: Settings) -> str | None:
    """Say how much of a kit's limit is used, if it has or would get one. It writes nothing."""
    try:
        account = read_account(kit / "records")
    except InputError as error:  # which is no fault of the data
        return str(error)
    if account:
        return describe_limit(account, settings.privacy)[1]
    if settings.privacy.epsilon is None:
        return None
    return (
        "It has spent nothing. When it first starts, its privacy limit becomes the study's budget, "
        "unless you give --epsilon. One run then uses about all of it."
    )


@dataclass(frozen=True)
class SitePlan:
    """A plan, with the noise that it means for one site's examples."""

    site: Site
    plan: Plan
    model: SentSize | None

    def show_counts(self) -> None:
        """Show each class's examples, and what would be sent in their place."""
        if not self._settings.data.task_type.has_classes:
            return
        table = numbers_table("Class", "Examples", "Sent as")
        counts = self.site.examples.class_counts().tolist()
        for name, count, units in zip(
            self.site.examples.spec.classes, counts, self._units_by_class.tolist(), strict=True
        ):
            sent = f"{units:,.0f}, give or take {significant(self._count_noise, 2)}"
            if units < max(1, self._threshold - self._count_noise):
                sent = "probably 0"
            elif units < self._threshold + _NEAR_THRESHOLD * self._count_noise:
                sent += ", or 0"
            table.add_row(name, f"{count:,}", sent)
        stdout.print(table)

    def releases(self) -> Iterator[str]:
        """Yield each release's part of the budget, what it holds, and its noise."""
        contents = {
            "profile": self._profile,
            "teacher": self._teacher,
            "prototypes": self._prototypes,
            "round": self._rounds,
        }
        for release, item in self.plan.items.items():
            budget = "the holdout's own budget" if item.side == "holdout" else "the budget"
            content = contents[release]() if release in contents else self._judging(release)
            yield f"{RELEASE_TITLES[release]}, {percent(item.fraction)} of {budget}. {content}"

    def _profile(self) -> str:
        data = self._settings.data
        if data.task_type.has_classes:
            counts = (
                "Its size and its class counts, with noise as above. A noisy count under "
                f"{self._threshold:,.0f} is sent as 0."
            )
        else:
            noise = significant(self._count_noise, 2)
            counts = (
                f"Its size, as {self._in_units(self._units)}, give or take {noise}, and a noisy "
                "summary of its targets."
            )
        checks = []
        if data.columns:
            checks.append("which columns are missing, 0 or far off")
        if summarises_columns(self._settings):
            checks.append("roughly how far each lies from the study's")
        if data.image_ranges:
            checks.append("whether many of its images are unlike the study's")
        if not checks:
            return counts
        return f"{counts} Also, where that shows through the noise, {', and '.join(checks)}."

    def _teacher(self) -> str:
        recipe = Train.for_teacher(self._units, self._settings)
        size = f" of {self.model.weight_count:,} numbers" if self.model else ""
        return f"A model{size}, trained on its data alone. {self._training('teacher', recipe)}"

    def _rounds(self) -> str:
        models = counted(self.plan.items["round"].answers, "trained model")
        rounds = counted(self._settings.training.rounds, "round")
        extra = ""
        if self.plan.extra_models:
            coalitions = counted(self.plan.extra_models, "retrained coalition")
            extra = f", with those of up to {coalitions}, whose members get their average"
        training = self._training("round", Train.in_round(1, self._settings))
        return f"Up to {models} in {rounds}{extra}. {training}"

    def _training(self, release: Release, recipe: Train) -> str:
        sampling = Sampling.of(self._units, min(recipe.batch_size, self._units), recipe.epochs)
        cost, order = self.plan.cost_of(release), self.plan.budget.order
        noise = noise_for(cost, order, sampling.rate, sampling.steps)
        return (
            f"A training has about {counted(sampling.steps, 'step')}. Each sums the clipped "
            f"gradients of about {self._in_units(round(sampling.expected_units))}, and adds noise "
            f"of {self._times(noise.noise_multiplier)}."
        )

    def _prototypes(self) -> str:
        extractors = first_extractors(self._settings)
        noise = noise_for(self.plan.cost_of("prototypes") / extractors, self.plan.budget.order)
        averages = "Two averages" if extractors == 2 else "An average"
        width = f"{self.model.feature_width:,} " if self.model else ""
        return (
            f"{averages} of the model's {width}features, "
            "for each class whose count isn't sent as 0. Each feature's sum over a class has noise "
            f"of {self._times(noise.noise_multiplier)}."
        )

    def _judging(self, release: Release) -> str:
        noise = noise_for(self.plan.cost_of(release), self.plan.budget.order)
        return (
            "The size of its holdout, however small, and sums over it that give each model's "
            f"{self.site.study.metric.title}. Each has noise of at least "
            f"{self._times(noise.noise_multiplier)}."
        )

    def _in_units(self, count: int) -> str:
        column = self._settings.data.identifier_column
        return f"{counted(count, 'value')} of {column!r}" if column else counted(count, "example")

    def _times(self, multiplier: float) -> str:
        column = self._settings.data.identifier_column
        unit = repr(column) if column else "example"
        return f"{significant(multiplier, 2)} times the most that one {unit} can change it"

    @property
    def _settings(self) -> Settings:
        return self.site.study.settings

    @cached_property
    def _units(self) -> int:
        return max(1, round(row_weights(self.site.examples).sum()))

    @cached_property
    def _units_by_class(self) -> Floats:
        examples = self.site.examples
        classes = len(examples.spec.classes)
        return np.bincount(examples.labels, row_weights(examples), classes).astype(float)

    @cached_property
    def _count_noise(self) -> float:
        return self.plan.count_noise(self._settings.data)

    @cached_property
    def _threshold(self) -> int:
        classes = len(self.site.examples.spec.classes)
        return int(np.ceil(count_threshold(self._count_noise, classes, self.site.min_class_size)))
