"""`fedtally check`: one site against the study, with nothing sent anywhere."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.cli.check_holdout import holdout_disclosures, show_split, travel_disclosures
from fedtally.cli.check_privacy import SPENDING, SitePlan, guarantee, limit_of_kit
from fedtally.cli.terminal import numbers_table
from fedtally.client.site import Site
from fedtally.client.withholding import profile_of
from fedtally.common.data.examples import Examples
from fedtally.common.data.file_names import bare_name
from fedtally.common.data.record_comparison import compare_sites, repeat_notes
from fedtally.common.data.spec import Column
from fedtally.common.data.tabular.site_file import SITE_FILE
from fedtally.common.errors import InputError
from fedtally.common.model.trial import SentSize, try_model
from fedtally.common.privacy.plan import Plan
from fedtally.common.privacy.turned_off import turned_off
from fedtally.common.protocol.column_shifts import DEVIATION_STEP, FRACTION_STEP
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.rules import VALIDATION
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.util.console import show, stdout
from fedtally.common.util.wording import counted, listing
from fedtally.deploy.bundle.records import Kit

# What a task's summary says of each class, where `TaskType.summary_names` has no names.
_CLASS_SUMMARIES: Final = {
    "multi-label": ("yes", "no"),
    "segmentation": ("fraction of the pixels",),
}
_FINGERPRINT: Final = "A salted fingerprint of the data, which shows only whether it has changed."
_SIGNATURE: Final = "From a kit, a signature on each answer, and the release of its fedtally."
_ERRORS: Final = (
    "If something fails, the type of the error. Never its text, a file's name or an example."
)


def check_site(
    folder: Path, data: Path, min_class_size: int, refuses_foreign_models: bool = False
) -> bool:
    """Show the site's faults, its targets and what it would send. True if it has no fault."""
    is_kit = not (folder / SETTINGS_FILE).exists() and (folder / "study").is_dir()
    study = Study.load(folder / "study" if is_kit else folder, validation_digest="")
    site = Site(
        bare_name(data),
        study,
        study.digest,
        data,
        own_min_class_size=min_class_size,
        refuses_foreign_models=refuses_foreign_models,
    )
    data_check = site.data_check
    if data_check.faults:
        study.require_readable_validation_set()
    faults = list(data_check.faults)
    examples = data_check.examples
    model = None
    if examples is not None:
        try:
            model = try_model(study, None if faults else examples)
        except InputError as error:
            faults += error.faults

    notes = list(data_check.notes)
    if examples is not None and not data_check.faults:
        note = examples.spec.task_type.note_on_site(examples.labels)
        notes += [f"{data}: {note}"] if note else []
        notes += _overlap_notes(site)

    _show_problems("fault", faults, "red")
    _show_problems("note", notes, "yellow")
    if data_check.draft:
        _show_draft(data, data_check.draft)
    if plan := _plan_of(folder, study, is_kit):
        _show_plan(site, plan, model)
    # Classes can be counted in spite of a fault, and other targets may then hold anything.
    elif examples is not None and (examples.class_counts().any() or not data_check.faults):
        _show_exact_disclosures(site, examples, model)
    if is_kit and (limit := limit_of_kit(folder, study.settings)):
        show("This kit's privacy limit:", style="bold")
        show(f"{limit}\n")
    if faults:
        show(f"{data} failed its check. Nothing was sent.", style="bold red")
    else:
        show(f"{data} passed its check. Nothing was sent.", style="bold green")
    return not faults


def _plan_of(folder: Path, study: Study, is_kit: bool) -> Plan | None:
    """Return the study's plan, which depends on whether the coordinator has a validation set."""
    if study.settings.privacy.epsilon is None:
        return None
    validation = Kit.read(folder).validation_hash if is_kit else study.settings.data.validation
    return Plan.of(study.rules | {VALIDATION: validation})


def _show_plan(site: Site, plan: Plan, model: SentSize | None) -> None:
    """Show a budget's guarantee, what would leave the site with how much noise, and what is off."""
    settings = site.study.settings
    show("The privacy budget:", style="bold")
    _show_bullets(guarantee(settings, plan))
    if site.data_check.faults:  # which leave its size, and so its noise, unknown
        return
    here = SitePlan(site, plan, model)
    here.show_counts()
    if site.holdout is not None:
        show_split(site, site.holdout)
    show("What would leave this site:", style="bold")
    travel = [] if site.holdout is None else travel_disclosures(site)
    _show_bullets([*here.releases(), *travel, SPENDING, _FINGERPRINT, _SIGNATURE, _ERRORS])
    show("What the budget turns off:", style="bold")
    _show_bullets(turned_off(settings))


def _show_exact_disclosures(site: Site, examples: Examples, model: SentSize | None) -> None:
    study = site.study
    holdout = None if site.data_check.faults else site.holdout
    profile = profile_of(examples, site.min_class_size, study.settings, site.repeats)
    if examples.spec.task_type.has_classes:
        _show_counts(examples, profile)
    else:
        _show_summary(examples, profile)
    if holdout is not None:
        show_split(site, holdout)
    show("What would leave this site:", style="bold")
    of_holdout = [] if holdout is None else holdout_disclosures(site, holdout)
    _show_bullets(
        [
            *_disclosures(study, profile, site.min_class_size, model),
            *of_holdout,
            _FINGERPRINT,
            _SIGNATURE,
            _ERRORS,
        ]
    )


def _overlap_notes(site: Site) -> list[str]:
    """Return notes on the site's repeats, and its overlap with such of the study's data as is here.

    A kit has neither the validation set nor the test set.
    """
    study = site.study
    spec = study.settings.data

    def is_here(path: str) -> bool:
        return bool(path) and (study.folder / path).exists()

    try:
        validation = study.validation_set() if is_here(spec.validation) else None
        test = study.test_set() if is_here(spec.test) else None
        return compare_sites({site.name: site.data_check}, validation, test).notes
    except InputError as error:
        unread = f"The site wasn't compared with the study's own data: {error.faults[0]}"
        return [*repeat_notes(site.data_check.records), unread]


def _show_problems(kind: str, lines: Sequence[str], colour: str) -> None:
    if lines:
        show(f"{counted(len(lines), kind)}:", style=f"bold {colour}")
        _show_bullets(lines)


def _show_draft(data: Path, draft: str) -> None:
    show("A draft of a map to the study's names and values:", style="bold")
    place = f"in {data / SITE_FILE}"
    if not data.is_dir():
        place = f"in a {SITE_FILE}, in a folder with only that and {data.name}"
    show(
        f"None of it is applied. Put it {place}. Remove the # from each line that is right, fill "
        f"in what is open, and check the folder again.\n\n{draft}\n"
    )


def _show_bullets(lines: Iterable[str]) -> None:
    show("".join(f"- {line}\n" for line in lines))


def _show_counts(examples: Examples, profile: Profile) -> None:
    table = numbers_table("Class", "Examples", "Sent as")
    counts = examples.class_counts().tolist()
    for name, count, sent in zip(examples.spec.classes, counts, profile.counts, strict=True):
        table.add_row(name, f"{count:,}", f"{sent:,}" if sent == count else "0 (withheld)")
    stdout.print(table)


def _show_summary(examples: Examples, profile: Profile) -> None:
    task = examples.spec.task_type
    kinds = _CLASS_SUMMARIES.get(task.name, ())
    names = task.summary_names or [f"{name}: {kind}" for kind in kinds for name in task.classes]
    table = numbers_table("Targets", "Here", "Sent as")
    values = task.summary(examples.labels, min_examples=1).tolist()
    for name, value, sent in zip(names, values, profile.summary, strict=True):
        text, sent_text = (
            np.format_float_positional(each, precision=6, fractional=False, trim="-")
            for each in (value, sent)
        )
        if sent != value:
            sent_text += " (to hide a small count)" if sent else " (withheld)"
        table.add_row(name, text, sent_text)
    stdout.print(table)


def _disclosures(
    study: Study, profile: Profile, min_class_size: int, model: SentSize | None
) -> Iterator[str]:
    """Yield a sentence for each kind of thing that would leave the site."""
    settings = study.settings
    has_classes = settings.data.task_type.has_classes
    total = f"Its total of {counted(profile.examples, 'example')}"
    if has_classes:
        hiding = "and left out of that total as far as it takes to hide its count."
        if settings.privacy.exact_total:
            hiding = "but stays in that total."
        if settings.privacy.exact_total and 0 < profile.withheld < min_class_size:
            hiding += (
                f" So the coordinator can work out that {profile.withheld} were withheld. Ask it "
                "to set privacy.exact-total = false."
            )
        yield (
            f"{total}, and the class counts as above. A class with fewer than {min_class_size} is "
            f"withheld, {hiding}"
        )
    else:
        yield (
            f"{total}, and the summary of its targets as above. A number that rests on fewer than "
            f"{min_class_size} examples is withheld."
        )
    if settings.data.columns:
        anomalies = zip(settings.data.columns, profile.oddities, strict=True)
        anomalous = [column.name for column, anomaly in anomalies if anomaly]
        named = listing(anomalous, len(anomalous)) or "none"
        more = ""
        if settings.versions.of("findings") >= 2:
            more = " or has another unit, strays, unknown codes or many more missing values,"
        yield (
            "Whether each column is missing, 0 or constant throughout, or far above or below the "
            f"study's mean,{more} without any value. That is so for {named}."
        )
    if profile.column_shifts:
        yield _column_shift_disclosure(settings.data.columns, profile)
    if profile.image_anomaly is not None:
        kind = profile.image_anomaly.name.lower().replace("_", " ")
        yield (
            "Whether many of its images are blank, inverted, or far from the study's in "
            f"brightness, contrast or colour, without any value. The answer here is: {kind}."
        )
    if profile.repeats is not None:
        yield (
            "The fraction of its examples that repeat another, in tenths, or 0 if chance explains "
            f"them. Here that is {profile.repeats / 10:.0%}. No record or hash of one is sent."
        )
    size = f" of {model.weight_count:,} numbers" if model else ""
    trained_on = "its examples" if settings.data.holdout is None else "but its holdout"
    yield (
        f"A model{size}, trained on all {trained_on}, withheld or not: once in round one, and "
        f"then in each of {counted(settings.training.rounds, 'round')} that it is chosen for. A "
        "trained model can reveal things about its data."
    )
    if settings.valuation.retrain:
        yield (
            "In those rounds, one more such model for each retrained coalition that it is in. That "
            "coalition's members get their average. `member --max-extra-models` limits these."
        )
    if has_classes:
        yield _prototype_disclosure(study, profile, model)


def _column_shift_disclosure(columns: Sequence[Column], profile: Profile) -> str:
    shifts = [
        f"{column.name} = {column.categories[category]} {steps * FRACTION_STEP:+.0%}"
        if column.categories
        else f"{column.name} {steps * DEVIATION_STEP:+g}"
        for column, (steps, category) in zip(columns, profile.column_shifts, strict=True)
        if steps
    ]
    return (
        "How far each column lies from the study's: a number's mean, to a quarter of a standard "
        "deviation, or one category's fraction of the rows, to a tenth. Those that aren't 0: "
        f"{listing(shifts, len(shifts)) or 'none'}."
    )


def _prototype_disclosure(study: Study, profile: Profile, model: SentSize | None) -> str:
    class_counts = zip(study.settings.data.classes, profile.counts, strict=True)
    sent_classes = [name for name, count in class_counts if count]
    width = f"{model.feature_width:,} " if model else ""
    again = ""
    if study.settings.training.weights == "dynamic":
        again = " Under dynamic weights, one more in each later round."
    elif study.settings.data.holdout is not None:
        again = " A coordinator with no validation set doesn't ask for them."
    averages = "Two averages" if study.settings.valuation.space else "An average"
    return (
        f"{averages} of the model's {width}features for each class that isn't withheld: "
        f"{listing(sent_classes, most=12) or 'none'}.{again}"
    )
