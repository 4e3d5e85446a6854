"""`bench methods`: each way of valuing members, compared with retraining every coalition."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from fedtally.bench.budgets.truths import MAX_EXACT
from fedtally.bench.case import Case
from fedtally.bench.experiment import Experiment
from fedtally.bench.method_runner import METHODS, MethodRunner, MethodVariant, Outcome
from fedtally.bench.no_member import no_member
from fedtally.bench.plots import error_against_cost, estimates_against_truth
from fedtally.bench.retraining import retrain
from fedtally.bench.variants import EVEN_SPLIT, MEASURED, TRUTH
from fedtally.bench.workers import Workers
from fedtally.common.errors import InputError
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.util.arrays import Floats
from fedtally.common.util.files import write_atomically
from fedtally.server.report.tables import as_csv
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley.exact import shapley_from_table, shares_from_values


@dataclass(frozen=True)
class CaseResults:
    """Every method's outcome on one case."""

    case: Case
    metric: Metric
    scores: Floats
    """Of every coalition, retrained. The first is the baseline."""
    outcomes: dict[str, Outcome]

    def values(self, method: str) -> Floats:
        """Return the members' values by a method."""
        return np.array(self.outcomes[method].values)

    def shares(self, method: str) -> Floats:
        """Return the members' shares by a method."""
        return shares_from_values(self.values(method))


@dataclass(frozen=True)
class Result:
    """A row of methods.csv: one method's errors and costs for a federation, as means over seeds."""

    setting: str
    method: str
    pearson: float | None
    """None where the method's values or the true ones are all equal."""
    pearson_deviation: float | None
    """Between seeds."""
    misallocated: float
    """The fraction of a pool that would go to the wrong members."""
    misallocated_deviation: float | None
    seconds: float
    rounds: float
    megabytes: float
    forecast_error: float | None
    """The mean absolute error of the coalitions' scores."""
    covered: float | None
    """The fraction of the true shares that lie in their intervals."""
    width: float | None
    """The sum of the intervals' widths."""


def compare_methods(
    cases: Sequence[Case],
    variants: Sequence[MethodVariant],
    repeats: int,
    is_logistic: bool,
    out: Path,
    workers: Workers,
) -> tuple[list[CaseResults], list[Result]]:
    """Retrain every coalition, run each variant, and write the tables and plots to `out`.

    It continues from whatever earlier calls left there. Cases must come by setting, then seed.
    """
    require_exact_size(cases)
    first = Experiment(cases[0])
    for variant in variants:  # a bad option is refused before hours of training
        first.study_with(variant.overrides)
        variant.validation_limits.apply(first.validation, first.settings.seed)
    no_member(first, first.eval_set, out)  # and so is a metric of the user's that fails
    retrain(cases, repeats, out, workers)
    jobs = [partial(_run_case, case, variants, repeats, is_logistic, out) for case in cases]
    case_results = workers.run(jobs, "Running the methods")
    results = []
    for _, group in groupby(case_results, lambda each: each.case.setting):
        same_setting = list(group)
        for method in same_setting[0].outcomes:
            results.append(_summarise(same_setting, method, is_logistic))
    _save_tables(case_results, results, out)
    _save_plots(case_results, results, out)
    return case_results, results


def require_exact_size(cases: Sequence[Case]) -> None:
    """Refuse a federation whose coalitions can't all be retrained."""
    for case in cases:
        if not 2 <= len(case.sites) <= MAX_EXACT:
            raise InputError(
                f"Retraining every coalition needs 2 to {MAX_EXACT} sites, and there are "
                f"{len(case.sites)}. Give --sites a folder with that many. With more, "
                f"bench methods --method {MEASURED} alone can run, against a sample of coalitions."
            )


def errors_of(values: Sequence[Floats], truths: Sequence[Floats]) -> tuple[float | None, float]:
    """Return the Pearson correlation and the fraction misallocated, for these federations.

    Several federations are pooled by their shares, as in the paper. See docs/benchmarks.md,
    "Figures".
    """
    shares = [shares_from_values(each) for each in values]
    true_shares = [shares_from_values(each) for each in truths]
    misallocated = fmean(np.abs(a - b).sum() / 2 for a, b in zip(shares, true_shares, strict=True))
    is_pooled = len(values) > 1
    estimated = np.concatenate(shares if is_pooled else values)
    true = np.concatenate(true_shares if is_pooled else truths)
    if _is_constant(estimated) or _is_constant(true):
        return None, misallocated
    return float(np.corrcoef(estimated, true)[0, 1]), misallocated


def _is_constant(values: Floats) -> bool:
    return bool(np.ptp(values) <= 1e-12 * np.abs(values).max())


def _run_case(
    case: Case, variants: Sequence[MethodVariant], repeats: int, is_logistic: bool, out: Path
) -> CaseResults:
    runner = MethodRunner(case, repeats, is_logistic, out)
    outcomes = {str(variant): runner.outcome(variant) for variant in variants}
    if repeats > 1:  # one retraining against the mean of all understates the noise in the truth
        first = shapley_from_table(runner.utility(runner.tables[0])).tolist()
        outcomes["one retraining"] = outcomes[TRUTH].model_copy(update={"values": first})
    outcomes[EVEN_SPLIT] = Outcome(values=[1] * len(case.sites), seconds=0, rounds=0, bytes_sent=0)
    return CaseResults(case, runner.metric, runner.tables.mean(axis=0), outcomes)


def _summarise(case_results: Sequence[CaseResults], method: str, is_logistic: bool) -> Result:
    """Return one method's errors and costs over the cases of one setting."""
    pearsons = []
    misallocated = []
    for _, group in groupby(case_results, lambda each: each.case.seed):
        same_seed = list(group)
        pearson, fraction = errors_of(
            [each.values(method) for each in same_seed], [each.values(TRUTH) for each in same_seed]
        )
        misallocated.append(fraction)
        if pearson is not None:
            pearsons.append(pearson)

    outcomes = [each.outcomes[method] for each in case_results]
    forecast_error = covered = width = None
    if outcomes[0].intervals:
        errors = [_forecast_errors(each, method) for each in case_results]
        forecast_error, covered, width = np.mean(errors, axis=0).tolist()
    setting = case_results[0].case.setting
    return Result(
        setting=f"{setting}, logistic" if is_logistic else setting,
        method=method,
        pearson=fmean(pearsons) if pearsons else None,
        pearson_deviation=stdev(pearsons) if len(pearsons) > 1 else None,
        misallocated=fmean(misallocated),
        misallocated_deviation=stdev(misallocated) if len(misallocated) > 1 else None,
        seconds=fmean(outcome.seconds for outcome in outcomes),
        rounds=fmean(outcome.rounds for outcome in outcomes),
        megabytes=fmean(outcome.bytes_sent for outcome in outcomes) / 1e6,
        forecast_error=forecast_error,
        covered=covered,
        width=width,
    )


def _forecast_errors(case_result: CaseResults, method: str) -> tuple[float, float, float]:
    """Return the scores' mean error, the fraction of true shares covered, and the width."""
    outcome = case_result.outcomes[method]
    true = case_result.shares(TRUTH)
    low, high = np.transpose(np.asarray(outcome.intervals))
    error = np.abs(np.asarray(outcome.scores) - case_result.scores)[1:].mean()
    return float(error), float(np.mean((low <= true) & (true <= high))), float((high - low).sum())


def _save_tables(case_results: Sequence[CaseResults], results: Sequence[Result], out: Path) -> None:
    methods = [method for method in case_results[0].outcomes if method != EVEN_SPLIT]
    is_accuracy = case_results[0].metric.is_accuracy
    share_rows = []
    coalition_rows = []
    for each in case_results:
        case = each.case
        case_cells = (case.setting, case.seed, case.label)
        names = [name for name, _ in case.sites]
        shares = [each.shares(method).tolist() for method in methods]
        share_rows += [(*case_cells, *row) for row in zip(names, *shares, strict=True)]
        coalitions = all_coalitions(len(names))
        for coalition, score in zip(coalitions, each.scores.tolist(), strict=True):
            members = "".join("y" if is_member else "n" for is_member in coalition)
            score_cells = [score] if is_accuracy else [None, score]
            coalition_rows.append((*case_cells, members, *score_cells))
    case_columns = ["setting", "seed", "federation"]
    score_columns = ["accuracy"] if is_accuracy else ["accuracy", "score"]
    result_columns = [field.name for field in fields(Result)]
    write_atomically(out / "methods.csv", as_csv(result_columns, map(astuple, results)))
    write_atomically(out / "shares.csv", as_csv([*case_columns, "name", *methods], share_rows))
    write_atomically(
        out / "retrained.csv", as_csv([*case_columns, "members", *score_columns], coalition_rows)
    )


def _save_plots(case_results: Sequence[CaseResults], results: Sequence[Result], out: Path) -> None:
    """Plot the methods themselves, without their ablations."""
    methods = [method for method in case_results[0].outcomes if method in METHODS]
    costs = {
        (result.setting, result.method): (result.misallocated, result.seconds, result.megabytes)
        for result in results
        if result.method in (*methods, EVEN_SPLIT)
    }
    shares = {
        method: np.concatenate([each.shares(method) for each in case_results]) for method in methods
    }
    true_shares = shares.pop(TRUTH)
    write_atomically(out / "methods.png", error_against_cost(costs))
    write_atomically(out / "shares.png", estimates_against_truth(true_shares, shares))
