"""Each way of valuing members, held against retraining every coalition."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any, Final

import numpy as np

from fedtally.bench.retraining import Retraining
from fedtally.common.arrays import Floats
from fedtally.common.errors import InputError, RunError
from fedtally.common.files import write_atomically
from fedtally.common.study import Study
from fedtally.deploy.jobs import RunOptions
from fedtally.deploy.simulation import simulate
from fedtally.server.appraisal import Appraisal
from fedtally.server.report.tables import as_csv, coalitions
from fedtally.server.store import RunFolder
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley import shares_of, values_of_table

MAX_MEMBERS: Final = 12


@dataclass(frozen=True)
class Result:
    method: str
    pearson: float | None
    """Between the method's values and the true ones. None where either are all equal."""
    misallocated: float
    """The part of a pool that would go to the wrong members."""
    forecast_error: float | None = None
    """The mean absolute error of the coalitions' accuracies."""
    covered: float | None = None
    """The part of the true shares that lie in their intervals."""
    width: float | None = None
    """The sum of the intervals' widths."""


@dataclass(frozen=True)
class Comparison:
    names: tuple[str, ...]
    shares: dict[str, Floats]
    """By method, with retraining first."""
    results: list[Result]


def compare_methods(
    folder: Path, sites: Mapping[str, Path], out: Path, overrides: Mapping[str, Any], seeds: int
) -> Comparison:
    """Continues whatever an earlier call left in `out`."""
    if not 2 <= len(sites) <= MAX_MEMBERS:
        raise InputError(
            f"Retraining every coalition needs 2 to {MAX_MEMBERS} sites, and there are "
            f"{len(sites)}. Give --sites a folder with that many."
        )
    overrides = {**overrides, "valuation.method": "forecast", "valuation.utility": "linear"}
    study, run = Study.load(folder, overrides), RunFolder(out / "run")
    retrainings = [Retraining.of(study, sites, seed, out) for seed in range(1, seeds + 1)]
    for retraining in retrainings:
        retraining.saved()  # refuses the results of other inputs before anything trains
    simulate(folder, sites, "inline", RunOptions(run.path, overrides, True, run.holds_a_run()))
    evidence = run.evidence()
    if failures := evidence.minutes.failures:
        reasons = " ".join(f"{name} {failure.reason}." for name, failure in failures.items())
        raise RunError(f"Every member must be scored for a comparison. {reasons}")

    inside, appraisal = all_coalitions(len(sites)), Appraisal.of(evidence)
    tables = np.array([retraining(inside) for retraining in retrainings])
    table = tables.mean(axis=0)
    truth = values_of_table(table)
    values = {
        "size": evidence.examples.astype(np.float64),
        "alone": np.array(list(evidence.minutes.teacher_accuracy.values())),
        "space": appraisal.space.values,
    }
    results = [Result(method, *errors_of(own, truth)) for method, own in values.items()]

    values["forecast"] = appraisal.valuation.values
    low, high = np.transpose(np.asarray(appraisal.intervals()))
    results.append(
        Result(
            "forecast",
            *errors_of(values["forecast"], truth),
            forecast_error=float(np.abs(appraisal.scores(inside) - table)[1:].mean()),
            covered=float(np.mean((low <= shares_of(truth)) & (shares_of(truth) <= high))),
            width=float((high - low).sum()),
        )
    )
    if seeds > 1:  # the noise in the truth itself
        first, rest = tables[0], tables[1:].mean(axis=0)
        errors = errors_of(values_of_table(first), values_of_table(rest))
        results.append(Result("retraining again", *errors, float(np.abs(first - rest)[1:].mean())))

    shares = {method: shares_of(own) for method, own in ({"retraining": truth} | values).items()}
    comparison = Comparison(evidence.prototypes.names, shares, results)
    _save(comparison, table, out)
    return comparison


def errors_of(values: Floats, truth: Floats) -> tuple[float | None, float]:
    pearson = float(np.corrcoef(values, truth)[0, 1]) if np.ptp(values) and np.ptp(truth) else None
    return pearson, float(np.abs(shares_of(values) - shares_of(truth)).sum() / 2)


def _save(comparison: Comparison, table: Floats, out: Path) -> None:
    columns = [field.name for field in fields(Result)]
    by_member = zip(
        comparison.names, *(s.tolist() for s in comparison.shares.values()), strict=True
    )
    write_atomically(out / "methods.csv", as_csv(columns, map(astuple, comparison.results)))
    write_atomically(out / "shares.csv", as_csv(["name", *comparison.shares], by_member))
    write_atomically(out / "retrained.csv", coalitions(comparison.names, lambda _: table))
