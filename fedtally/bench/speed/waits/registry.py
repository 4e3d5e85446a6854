"""The waits that `bench speed --wait` can measure."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from fedtally.bench.speed.waits.timing import Measurement, Setup
from fedtally.common.errors import InputError
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import progress_step

# Each module is imported only when it is needed, since some need Flower or torch.
WAITS: Final = (
    "many-members",
    "growth",
    "report",
    "containers",
    "round-deployed",
    "round-simulated",
    "start-up",
    "image",
)
"""Each has a module of its name in this package, with underscores for hyphens."""


def measure_waits(names: Sequence[str], setup: Setup) -> Iterator[Measurement]:
    """Measure each wait in turn, and keep waits.csv in the setup's folder up to date."""
    from fedtally.server.report.tables import as_csv

    if unknown := [name for name in names if name not in WAITS]:
        raise InputError(f"--wait {unknown[0]}: use {', '.join(WAITS)}.")
    setup.folder.mkdir(parents=True, exist_ok=True)
    columns = ["wait", *(column.name for column in fields(Measurement)), "ratio"]
    rows = []
    for name in names:
        module = import_module(f"{__package__}.{name.replace('-', '_')}")
        with (
            TemporaryDirectory(prefix="scratch-", dir=setup.folder.resolve()) as scratch,
            progress_step(f"Timing {name}"),
        ):
            for measurement in module.measure(replace(setup, folder=Path(scratch))):
                rows.append((name, *astuple(measurement), measurement.ratio))
                write_atomically(setup.folder / "waits.csv", as_csv(columns, rows))
                yield measurement
