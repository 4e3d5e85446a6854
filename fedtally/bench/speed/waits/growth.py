"""How a run's time and memory grow with ten times the members, rows, validation set or rounds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from fedtally.bench.speed.tables import LABEL_COLUMN, write_tables
from fedtally.bench.speed.waits.timing import THIS_PROGRAM, Cost, Measurement, Setup, run_timed

_TIMES: Final = 10


@dataclass(frozen=True)
class _Size:
    members: int
    examples: int
    validation: int
    rounds: int


def measure(setup: Setup) -> Iterator[Measurement]:
    """Time a whole run on tables at a usual size, and then with each of its sizes made tenfold."""
    usual = _Size(setup.members or 10, setup.examples or 500, setup.validation or 1000, rounds=20)
    before = _cost_of_run(usual, setup, "usual")
    for name, size in vars(usual).items():
        after = _cost_of_run(replace(usual, **{name: _TIMES * size}), setup, name)
        what = f"A run with {name} at {_TIMES * size:,}"
        peer = f"at {size:,}"
        yield Measurement(what, "CPU s", after.cpu_seconds, peer, before.cpu_seconds)
        yield Measurement(what, "MB", after.peak_megabytes, peer, before.peak_megabytes)


def _cost_of_run(size: _Size, setup: Setup, name: str) -> Cost:
    folder = setup.folder / name
    write_tables(folder, size.members, size.examples, size.validation)
    settings = (f"--set=training.rounds={size.rounds}", *setup.set_options())
    init = ("init", "study", "--validation", "validation.csv", "--label-column", LABEL_COLUMN)
    run_timed(THIS_PROGRAM, *init, *settings, cwd=folder)
    simulate = ("simulate", "study", "--sites", "sites", "--out", "run", "--runtime", "inline")
    return run_timed(THIS_PROGRAM, *simulate, cwd=folder)
