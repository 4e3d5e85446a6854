"""The federations of `bench shares --table`: a study for each seed's split of the table."""

from dataclasses import replace
from pathlib import Path

from fedtally.bench.cache import key_of
from fedtally.bench.case import Case, refuse_settings
from fedtally.bench.real_sites import SiteTable
from fedtally.cli.init import Choices, create_study
from fedtally.common.study.study import SETTINGS_FILE


def table_cases(
    path: Path, site_column: str, choices: Choices, seeds: int, out: Path
) -> list[Case]:
    """Return a case for each seed, with the study that `init` makes of its validation set."""
    refuse_settings(choices.settings, "seed")
    table = SiteTable.read(path, site_column, choices.hints)
    cases = []
    for seed in range(seeds):
        split = table.split(seed, out)
        study = split.folder / f"study-{key_of(repr(choices))[:8]}"
        if not (study / SETTINGS_FILE).exists():
            seeded = replace(choices, settings=choices.settings | {"seed": seed})
            create_study(study, split.validation, split.test, seeded)
        cases.append(Case(table.name, seed, "", study, split.sites, {}))
    return cases
