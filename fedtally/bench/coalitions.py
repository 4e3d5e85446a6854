"""`bench coalitions`: the coalition paper's four ways to partition members of uneven size."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Final

import numpy as np
from matplotlib.figure import Figure

from fedtally.bench.plots import as_png
from fedtally.common.seeds import generator
from fedtally.common.study.settings import GroupSettings
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import track
from fedtally.server.groups.game import ExampleBenefit, GroupGame
from fedtally.server.groups.merge_split import everyone_alone, merge_and_split
from fedtally.server.groups.optimum import optimum_of
from fedtally.server.report.tables import as_csv

# The size of MNIST's training set, and the slides' lambda.
EXAMPLES: Final = 60_000
_RATE: Final = 8e-6
_STRATEGIES: Final = {
    "optimal": ("Optimal, or the best found", "o-"),
    "merge_and_split": ("Merge-and-split", "x--"),
    "grand": ("Grand coalition", "s-."),
    "alone": ("Everyone alone", "^:"),
}


@dataclass(frozen=True)
class Trial:
    """A row of partitions.csv: each strategy's total utility, for one draw of the sizes."""

    pair_cost: float
    members: int
    seed: int
    optimal: float
    merge_and_split: float
    grand: float
    alone: float
    bound: float
    proved: bool
    groups: int
    seconds: float
    """For merge-and-split."""

    @property
    def keeps_the_papers_order(self) -> bool:
        """Whether optimal >= merge-and-split >= the grand coalition, to rounding."""
        totals = np.round([self.optimal, self.merge_and_split, self.grand], 6)
        return bool((np.diff(totals) <= 0).all())


def run_trials(
    members: Sequence[int], pair_costs: Sequence[float], seeds: int, out: Path
) -> list[Trial]:
    """Run a trial for each pair cost, size and seed, and write the table and plot to `out`."""
    out.mkdir(parents=True, exist_ok=True)
    cases = [
        (cost, count, seed) for cost in pair_costs for count in members for seed in range(seeds)
    ]
    trials = [_trial(*case) for case in track(cases, "Partitioning")]
    columns = [field.name for field in fields(Trial)]
    write_atomically(out / "partitions.csv", as_csv(columns, map(astuple, trials)))
    write_atomically(out / "partitions.png", _plot(trials))
    return trials


def by_setting(trials: Sequence[Trial]) -> Iterator[list[Trial]]:
    """Yield each set of trials that differ only in their seed."""
    for setting in dict.fromkeys((trial.pair_cost, trial.members) for trial in trials):
        yield [trial for trial in trials if (trial.pair_cost, trial.members) == setting]


def mean_of(trials: Sequence[Trial], column: str) -> float:
    """Return the mean of one column over the trials."""
    return float(np.mean([getattr(trial, column) for trial in trials]))


def _trial(pair_cost: float, members: int, seed: int) -> Trial:
    rng = generator(seed, "sizes", members)
    examples = 1 + rng.multinomial(EXAMPLES - members, rng.dirichlet(np.ones(members)))
    rules = GroupSettings(benefit_rate=_RATE, pair_cost=pair_cost)
    game = GroupGame(ExampleBenefit.of(examples, rules), rules)
    alone = everyone_alone(members)
    started = time.perf_counter()
    groups = merge_and_split(game, alone, "utility").groups
    seconds = time.perf_counter() - started
    optimum = optimum_of(game, groups)
    return Trial(
        pair_cost,
        members,
        seed,
        optimal=float(optimum.total),
        merge_and_split=float(game(groups).sum()),
        grand=float(game(np.ones((1, members), dtype=bool)).sum()),
        alone=float(game(alone).sum()),
        bound=float(optimum.bound),
        proved=bool(optimum.proved),
        groups=len(groups),
        seconds=seconds,
    )


def _plot(trials: Sequence[Trial]) -> bytes:
    costs = list(dict.fromkeys(trial.pair_cost for trial in trials))
    figure = Figure(figsize=(max(8, 4 * len(costs)), 4), layout="constrained")
    [panels] = figure.subplots(1, len(costs), squeeze=False)
    for cost, axes in zip(costs, panels, strict=True):
        points = list(by_setting([trial for trial in trials if trial.pair_cost == cost]))
        members = [point[0].members for point in points]
        for column, (label, style) in _STRATEGIES.items():
            totals = [mean_of(point, column) for point in points]
            axes.plot(members, totals, style, label=label, fillstyle="none", markersize=8)
        axes.set(title=f"Pair cost {cost:g}", xlabel="Members", ylabel="Total utility")
        axes.set_xticks(members)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return as_png(figure)
