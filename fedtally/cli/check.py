"""`fedtally check`: one site against the study, with nothing sent anywhere."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fedtally.cli.terminal import figures_table
from fedtally.client.site import Site, profile_of
from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.util.console import show, stdout
from fedtally.common.util.wording import counted, listing

if TYPE_CHECKING:
    from fedtally.common.model.task import Task


def check_site(folder: Path, data: Path, min_class_size: int) -> bool:
    """Show the site's faults, its class counts and what it would send. True if it has no fault."""
    if not (folder / SETTINGS_FILE).exists() and (folder / "study").is_dir():  # a kit
        folder = folder / "study"
    study = Study.load(folder, validation_digest="")
    data_check = study.check(data)
    faults, examples, task = list(data_check.faults), data_check.examples, None
    if examples is not None:
        try:
            task = _tried_model(study, None if faults else examples)
        except InputError as error:
            faults += error.faults

    for heading, lines, style in (("fault", faults, "red"), ("note", data_check.notes, "yellow")):
        if lines:
            show(f"{counted(len(lines), heading)}:", style=f"bold {style}")
            show("".join(f"- {line}\n" for line in lines))
    if examples is not None and examples.class_counts().any():
        min_class_size = Site(
            data.stem, study, study.digest, data, own_min_class_size=min_class_size
        ).min_class_size
        profile = profile_of(examples, min_class_size)
        _show_counts(examples, profile)
        show("What would leave this site:", style="bold")
        show("".join(f"- {line}\n" for line in _disclosures(study, profile, min_class_size, task)))
    if faults:
        show(f"{data} failed its check. Nothing was sent.", style="bold red")
    else:
        show(f"{data} passed its check. Nothing was sent.", style="bold green")
    return not faults


def _tried_model(study: Study, examples: Examples | None) -> "Task":
    from fedtally.common.model.task import (  # late, so that a refusal needs no torch
        check_model_on,
        load_task,
    )

    if examples is not None:
        check_model_on(study, examples)
    return load_task(study)


def _show_counts(examples: Examples, profile: Profile) -> None:
    table = figures_table("Class", "Examples", "Sent as")
    counts = examples.class_counts().tolist()
    for name, count, sent in zip(examples.spec.classes, counts, profile.counts, strict=True):
        table.add_row(name, f"{count:,}", f"{sent:,}" if sent == count else "0 (withheld)")
    stdout.print(table)


def _disclosures(
    study: Study, profile: Profile, min_class_size: int, task: "Task | None"
) -> Iterator[str]:
    settings = study.settings
    shown = [name for name, n in zip(settings.data.classes, profile.counts, strict=True) if n]
    yield (
        f"Its total of {counted(profile.examples, 'example')}, and the class counts as above. A "
        f"class with fewer than {min_class_size} is withheld."
    )
    if settings.data.columns:
        odd = [c.name for c, o in zip(settings.data.columns, profile.oddities, strict=True) if o]
        yield (
            "Whether each column is missing, 0 or constant throughout, or far above or below the "
            f"study's mean, without any value. That is so for {listing(odd, len(odd)) or 'none'}."
        )
    size = f" of {task.weight_count:,} numbers" if task else ""
    yield (
        f"A model{size}, trained on all its examples, withheld or not: once in round one, and "
        f"then in each of {counted(settings.training.rounds, 'round')} that it is chosen for. A "
        "trained model can reveal things about its data."
    )
    width = f"{task.layers.feature_width:,} " if task else ""
    again = " Under dynamic weights, one more in each later round." * (
        settings.training.weights == "dynamic"
    )
    yield (
        f"Two averages of the model's {width}features for each class that isn't withheld: "
        f"{listing(shown, most=12) or 'none'}.{again}"
    )
    yield "If something fails, the type of the error. Never its text, a file's name or an example."
