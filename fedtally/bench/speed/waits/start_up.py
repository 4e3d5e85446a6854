"""The waits for `init` and `check` on a small table, which are mostly imports."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Final

from fedtally.bench.speed.tables import LABEL_COLUMN, write_tables
from fedtally.bench.speed.waits.timing import Measurement, Setup, run_timed

_REPEATS: Final = 5


def measure(setup: Setup) -> Iterator[Measurement]:
    """Time both commands a few times, with the releases taking turns, and take the medians."""
    [(_, site)] = write_tables(setup.folder, 1, setup.examples or 300, setup.validation or 500)
    options = ["--validation", "../validation.csv", "--label-column", LABEL_COLUMN]
    if setup.model:
        options += ["--model", setup.model]
    programs = list(setup.programs())
    seconds: dict[tuple[str, Path], list[float]] = defaultdict(list)
    for repeat in range(_REPEATS):
        study = f"study-{repeat}"
        for program, folder in programs:
            init = run_timed(program, "init", study, *options, *setup.set_options(), cwd=folder)
            check = run_timed(program, "check", study, site, cwd=folder)
            seconds["init", program].append(init.seconds)
            seconds["check", program].append(check.seconds)
    for command in ("init", "check"):
        medians = {program: median(seconds[command, program]) for program, _ in programs}
        yield setup.beside_other(f"{command} on a table", "s", medians)
