"""The wait for the report of a study of images, inline."""

from collections.abc import Iterator

from fedtally.bench.speed.digits import write_digits
from fedtally.bench.speed.waits.timing import Measurement, Setup, run_timed


def measure(setup: Setup) -> Iterator[Measurement]:
    """Time `simulate --report-only`, on the study that each release's own `init` writes."""
    model = setup.model or "resnet18"
    members = setup.members or 10
    write_digits(setup.folder, members, setup.examples or 100, setup.validation or 500)
    seconds = {}
    for program, folder in setup.programs():
        init = ("init", "study", "--validation", "../validation.npz", "--model", model)
        run_timed(program, *init, cwd=folder)
        simulate = ("simulate", "study", "--sites", "../sites", "--out", "run", "--report-only")
        options = ("--runtime", "inline", *setup.set_options())
        seconds[program] = run_timed(program, *simulate, *options, cwd=folder).seconds
    yield setup.beside_other(f"The report, {members} members of {model}", "s", seconds)
