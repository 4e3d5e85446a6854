"""The waits for the report of hundreds of members with tables, and for `verify` of it."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedtally.bench.speed.tables import write_tables
from fedtally.bench.speed.waits.timing import Measurement, Setup, run_timed


def measure(setup: Setup) -> Iterator[Measurement]:
    """Take the CPU time of `simulate --report-only` and of `verify`, and the sampling error."""
    members = setup.members or 300
    write_tables(setup.folder, members, setup.examples or 150, setup.validation or 1000)
    reports, verifications, usual_errors, largest_errors = {}, {}, {}, {}
    for program, folder in setup.programs():
        model = ("--model", setup.model) if setup.model else ()
        run_timed(program, "init", "study", "--validation", "../validation.csv", *model, cwd=folder)
        simulate = ("simulate", "study", "--sites", "../sites", "--out", "run", "--report-only")
        options = ("--runtime", "inline", *setup.set_options())
        reports[program] = run_timed(program, *simulate, *options, cwd=folder).cpu_seconds
        verifications[program] = run_timed(program, "verify", "run", cwd=folder).cpu_seconds
        errors = sampling_errors(folder / "run" / "report.json")
        usual_errors[program], largest_errors[program] = errors
    yield setup.beside_other(f"The report, {members} members with tables", "CPU s", reports)
    yield setup.beside_other("verify", "CPU s", verifications)
    unit = "% of the mean absolute value"
    yield setup.beside_other("Sampling error, root mean square", unit, usual_errors)
    yield setup.beside_other("Sampling error, the largest", unit, largest_errors)


def sampling_errors(report: Path) -> tuple[float, float]:
    """Return the root mean square of the values' standard errors, and the largest of them.

    Both are in percent of the mean absolute value, and 0 if the values are exact.
    """
    members = [m for m in json.loads(report.read_bytes())["members"] if m["status"] == "scored"]
    scale = np.mean([abs(member["value"]) for member in members]) or 1
    errors = 100 * np.array([member["value_error"] or 0 for member in members]) / scale
    return float(np.sqrt(np.mean(errors**2))), float(errors.max())
