"""Each way of valuing members, held against retraining every coalition."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev
from typing import Final

import numpy as np

from fedtally.bench.case import Case, ValidationLimits
from fedtally.bench.method_runner import METHODS, MethodRunner, MethodVariant, Outcome
from fedtally.bench.plots import error_against_cost, estimates_against_truth
from fedtally.bench.retraining import retrain
from fedtally.bench.workers import Workers
from fedtally.common.errors import InputError, suggest
from fedtally.common.util.arrays import Floats
from fedtally.common.util.files import write_atomically
from fedtally.server.report.tables import as_csv
from fedtally.server.valuation.shapley.exact import shapley_from_table, shares_from_values

MAX_MEMBERS: Final = 12
TRUTH: Final = "retraining"


@dataclass(frozen=True)
class Ablations:
    group_sizes: Sequence[int] = ()
    validation_sizes: Sequence[int] = ()
    without_labels: bool = False
    linear: bool = False
    prunings: Sequence[float] = ()

    def variants(self) -> Iterator[MethodVariant]:
        for size in self.group_sizes:  # the forecast doesn't use the student
            yield MethodVariant("space", f"groups of {size}", {"amalgamation.group-size": size})
        if self.linear:
            yield MethodVariant("space", "linear", {"valuation.utility": "linear"})
        for method in ("space", "forecast"):
            for size in self.validation_sizes:
                yield MethodVariant(
                    method,
                    f"{size:,} to validate",
                    validation_limits=ValidationLimits(examples=size),
                )
            if self.without_labels:
                yield MethodVariant(
                    method, "no labels", validation_limits=ValidationLimits(labelled=False)
                )
            for floor in self.prunings:
                yield MethodVariant(
                    method, f"pruned at {floor:g}", {"valuation.prune-below": floor}
                )


@dataclass(frozen=True)
class CaseResults:
    case: Case
    accuracies: Floats
    """Of every coalition, retrained."""
    outcomes: dict[str, Outcome]

    def shares(self, method: str) -> Floats:
        return shares_from_values(np.array(self.outcomes[method].values))


@dataclass(frozen=True)
class Result:
    """Means over seeds. Errors and costs are for one federation."""

    setting: str
    method: str
    pearson: float | None
    """None where the method's values or the true ones are all equal."""
    pearson_deviation: float | None
    """Between seeds."""
    misallocated: float
    """The part of a pool that would go to the wrong members."""
    misallocated_deviation: float | None
    seconds: float
    rounds: float
    megabytes: float
    forecast_error: float | None
    """The mean absolute error of the coalitions' accuracies."""
    covered: float | None
    """The part of the true shares that lie in their intervals."""
    width: float | None
    """The sum of the intervals' widths."""


def variants_named(methods: Sequence[str], ablations: Ablations) -> list[MethodVariant]:
    for method in methods:
        if method not in METHODS:
            hint = suggest(method, METHODS) or f" Use {', '.join(METHODS)}."
            raise InputError(f"--method {method}: there is no such method.{hint}")
    chosen = [method for method in METHODS if method in (TRUTH, *(methods or METHODS))]
    return [*map(MethodVariant, chosen), *ablations.variants()]


def compare_methods(
    cases: Sequence[Case],
    variants: Sequence[MethodVariant],
    repeats: int,
    is_logistic: bool,
    out: Path,
    workers: Workers,
) -> tuple[list[CaseResults], list[Result]]:
    """Continues from whatever earlier calls left in `out`. Cases come by setting, then seed."""
    for case in cases:
        if not 2 <= len(case.sites) <= MAX_MEMBERS:
            raise InputError(
                f"Retraining every coalition needs 2 to {MAX_MEMBERS} sites, and there are "
                f"{len(case.sites)}. Give --sites a folder with that many."
            )
    first = cases[0].open()
    for variant in variants:  # a bad option is refused before hours of training
        first.study_with(variant.overrides)
        first.validation_under(variant.validation_limits)
    retrain(cases, repeats, out, workers)
    jobs = [partial(_play, case, variants, repeats, is_logistic, out) for case in cases]
    played = workers.run(jobs, "Running the methods")
    results = [
        _result(same, method, is_logistic)
        for same in (list(group) for _, group in groupby(played, lambda p: p.case.setting))
        for method in same[0].outcomes
    ]
    _save(played, results, out)
    return played, results


def errors_of(values: Sequence[Floats], truths: Sequence[Floats]) -> tuple[float | None, float]:
    """Pearson and the part misallocated. Several federations are pooled, as in the paper."""
    ours, true = (list(map(shares_from_values, each)) for each in (values, truths))
    misallocated = fmean(np.abs(a - b).sum() / 2 for a, b in zip(ours, true, strict=True))
    x, y = map(np.concatenate, (ours, true) if len(values) > 1 else (values, truths))
    is_flat = min(np.ptp(each) - 1e-12 * np.abs(each).max() for each in (x, y)) <= 0
    return None if is_flat else float(np.corrcoef(x, y)[0, 1]), misallocated


def _play(
    case: Case, variants: Sequence[MethodVariant], repeats: int, is_logistic: bool, out: Path
) -> CaseResults:
    runner = MethodRunner(case, repeats, is_logistic, out)
    outcomes = {str(variant): runner.outcome(variant) for variant in variants}
    if repeats > 1:  # one retraining against the mean of all understates the noise in the truth
        first = shapley_from_table(runner.utility(runner.tables[0])).tolist()
        outcomes["one retraining"] = outcomes[TRUTH].model_copy(update={"values": first})
    return CaseResults(case, runner.tables.mean(axis=0), outcomes)


def _result(played: Sequence[CaseResults], method: str, is_logistic: bool) -> Result:
    by_seed = [list(group) for _, group in groupby(played, lambda each: each.case.seed)]
    errors = [
        errors_of(*([np.array(p.outcomes[m].values) for p in same] for m in (method, TRUTH)))
        for same in by_seed
    ]
    pearsons = [pearson for pearson, _ in errors if pearson is not None]
    misallocated = [part for _, part in errors]
    outcomes = [each.outcomes[method] for each in played]
    forecasts = [_forecast_errors(each, method) for each in played if outcomes[0].intervals]
    return Result(
        *(played[0].case.setting + ", logistic" * is_logistic, method),
        fmean(pearsons) if pearsons else None,
        stdev(pearsons) if len(pearsons) > 1 else None,
        fmean(misallocated),
        stdev(misallocated) if len(misallocated) > 1 else None,
        fmean(outcome.seconds for outcome in outcomes),
        fmean(outcome.rounds for outcome in outcomes),
        fmean(outcome.bytes_sent for outcome in outcomes) / 1e6,
        *(np.mean(forecasts, axis=0).tolist() if forecasts else [None] * 3),
    )


def _forecast_errors(played: CaseResults, method: str) -> tuple[float, float, float]:
    outcome, true = played.outcomes[method], played.shares(TRUTH)
    low, high = np.transpose(np.asarray(outcome.intervals))
    error = np.abs(np.asarray(outcome.accuracies) - played.accuracies)[1:].mean()
    return float(error), float(np.mean((low <= true) & (true <= high))), float((high - low).sum())


def _save(played: Sequence[CaseResults], results: Sequence[Result], out: Path) -> None:
    methods, where = list(played[0].outcomes), ("setting", "seed", "federation")
    shares, coalitions = [], []
    for each in played:
        case, columns = each.case, [each.shares(method).tolist() for method in methods]
        place, names = (case.setting, case.seed, case.label), [name for name, _ in case.sites]
        shares += [(*place, *row) for row in zip(names, *columns, strict=True)]
        for number, accuracy in enumerate(each.accuracies.tolist()):
            inside = "".join("ny"[number >> member & 1] for member in range(len(names)))
            coalitions.append((*place, inside, accuracy))
    columns = [field.name for field in fields(Result)]
    write_atomically(out / "methods.csv", as_csv(columns, map(astuple, results)))
    write_atomically(out / "shares.csv", as_csv([*where, "name", *methods], shares))
    write_atomically(out / "retrained.csv", as_csv([*where, "members", "accuracy"], coalitions))

    plain = [method for method in methods if method in METHODS]
    costs = {
        (r.setting, r.method): (r.misallocated, r.seconds, r.megabytes)
        for r in results
        if r.method in plain
    }
    pooled = {method: np.concatenate([each.shares(method) for each in played]) for method in plain}
    write_atomically(out / "methods.png", error_against_cost(costs))
    write_atomically(out / "shares.png", estimates_against_truth(pooled.pop(TRUTH), pooled))
