"""Running the trials for each model, and the ratios between them."""

import multiprocessing
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import astuple, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, TypeVar

from fedtally.bench.case import Case, refuse_settings
from fedtally.bench.speed import trials
from fedtally.bench.speed.digits import digits_case
from fedtally.bench.speed.stopwatch import Lap
from fedtally.common.errors import InputError, RunError
from fedtally.common.util.files import write_atomically
from fedtally.common.util.progress import progress_step
from fedtally.server.evidence.stages import Stage
from fedtally.server.report.tables import as_csv

Result = TypeVar("Result")

ROUND_ONE: Final = "Round one"
_USUAL_MEMBERS: Final = 10
_EXACT_MEMBERS: Final = 16
_SAMPLED_MEMBERS: Final = 20
_EVALUATIONS_PER_MEMBER: Final = 200
# These would make the rounds that are compared differ, or leave no teachers to time.
_FIXED_SETTINGS: Final = ("model.name", "valuation.method", "data.")


@dataclass
class Speeds:
    """The laps, sampling errors and ratios that were measured for one model."""

    model: str
    laps: list[tuple[int, Lap]] = field(default_factory=list)
    """Each with its number of members."""
    errors: list[tuple[str, str, float]] = field(default_factory=list)
    """A game, an estimator of its values, and that estimator's error."""
    ratios: dict[str, float] = field(default_factory=dict)


def compare_speeds(
    models: Sequence[str],
    counts: Sequence[int],
    examples: int,
    validation: int,
    overrides: Mapping[str, Any],
    out: Path,
) -> Iterator[Speeds]:
    """Run the trials for each model, and yield its speeds once the tables in `out` have them."""
    refuse_settings(overrides, *_FIXED_SETTINGS)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="scratch-", dir=out.resolve()) as scratch:
        everyone = digits_case(Path(scratch), max(counts), examples, validation, overrides)
        cases = [_with_settings(everyone, {"model.name": model}) for model in models]
        for case in cases:  # a bad setting is refused before anything is timed
            if not case.settings().metric.is_accuracy:
                raise InputError("--set valuation.metric: this benchmark takes only an accuracy.")
        done: list[Speeds] = []
        for model, case in zip(models, cases, strict=True):
            done.append(_Comparison(model, case, Path(scratch)).run(counts))
            _save(done, out)
            yield done[-1]


class _Comparison:
    """Runs one model's trials. Each step adds its laps and ratios to the model's `Speeds`."""

    def __init__(self, model: str, everyone: Case, scratch: Path) -> None:
        self._speeds = Speeds(model)
        self._everyone = everyone
        self._scratch = scratch

    def run(self, counts: Sequence[int]) -> Speeds:
        """Time round one with each number of members, and then the baselines."""
        usual = min(counts, key=lambda count: abs(count - _USUAL_MEMBERS))
        most = max(counts)
        stages = {count: self._round_one(count) for count in counts}
        self._methods(usual, stages[usual])
        if most > usual:
            large = _total(stages[most])
            small = _total(stages[usual])
            growth = f"Round one of {most} members / of {usual}"
            self._speeds.ratios[f"{growth}, time"] = large.seconds / small.seconds
            self._speeds.ratios[f"{growth}, memory"] = large.peak_megabytes / small.peak_megabytes
        self._amalgamation(usual)
        self._exact_values(min(most, _EXACT_MEMBERS), self._run_folder(most))
        # With fewer members the sample would be most of the game.
        sampled = min(most, _SAMPLED_MEMBERS)
        if 2**sampled > 4 * _EVALUATIONS_PER_MEMBER * sampled:
            self._sampling(sampled, self._run_folder(most))
        return self._speeds

    def _round_one(self, members: int) -> list[Lap]:
        trial = partial(
            trials.time_round_one, self._first_members(members), self._run_folder(members)
        )
        stages, training = self._in_fresh_process(f"round one of {members} members", trial)
        self._speeds.laps += [(members, lap) for lap in (*stages, _total(stages), training)]
        rounds = _total(stages).seconds / training.seconds
        self._speeds.ratios[f"Round one / one FedAvg round, {members} members"] = rounds
        return stages

    def _methods(self, members: int, stages: Sequence[Lap]) -> None:
        case = _with_settings(self._first_members(members), {"valuation.method": "space"})
        trial = partial(trials.time_round_one, case, self._scratch / "space")
        space_stages, _ = self._in_fresh_process("round one under space", trial)
        space = _total(space_stages)
        self._speeds.laps.append((members, replace(space, part=f"{ROUND_ONE} under space")))
        # `space` makes a forecast too, for its intervals and groups. These fractions serve that.
        fractions = {Stage.PROBE: 1, Stage.PROTOTYPES: 0.5, Stage.VALUES: 1, Stage.GROUPS: 1}
        seconds = _total(stages).seconds
        serving = [lap for lap in stages if lap.part in fractions]
        extra = sum(lap.seconds * fractions[Stage(lap.part)] for lap in serving)
        self._speeds.ratios |= {
            "Round one under forecast / under space": seconds / space.seconds,
            "Round one / itself less the forecast's stages": seconds / (seconds - extra),
        }

    def _amalgamation(self, teachers: int) -> None:
        trial = partial(
            trials.time_amalgamation, self._first_members(teachers), self._run_folder(teachers)
        )
        for tap, laps in self._in_fresh_process("amalgamation and its baselines", trial).items():
            for lap in laps:
                self._speeds.laps.append((teachers, replace(lap, part=f"{lap.part}, {tap}")))
            alone, ours, papers = (lap.seconds for lap in laps)
            self._speeds.ratios[f"The paper's loop / amalgamation, {tap}"] = papers / ours
            self._speeds.ratios[f"Amalgamation / the student alone, {tap}"] = ours / alone

    def _exact_values(self, members: int, run: Path) -> None:
        laps = self._in_fresh_process(
            "exact values", partial(trials.time_exact_values, run, members)
        )
        self._speeds.laps += [(members, lap) for lap in laps]
        ours, loop, shapiq = (lap.seconds for lap in laps)
        self._speeds.ratios[f"Exact values of {members} members, the loop / ours"] = loop / ours
        self._speeds.ratios[f"Exact values of {members} members, shapiq / ours"] = shapiq / ours

    def _sampling(self, members: int, run: Path) -> None:
        trial = partial(trials.sampling_errors, run, members, _EVALUATIONS_PER_MEMBER * members)
        for game, errors in self._in_fresh_process("sampled values", trial).items():
            self._speeds.errors += [(game, name, error) for name, error in errors.items()]
            best = min(error for name, error in errors.items() if name.startswith("shapiq"))
            ratio = f"Sampling error at {members} members, ours / shapiq's best, {game}"
            self._speeds.ratios[ratio] = errors["strata"] / best

    def _first_members(self, members: int) -> Case:
        return replace(self._everyone, sites=self._everyone.sites[:members])

    def _run_folder(self, members: int) -> Path:
        return self._scratch / f"run of {members}"

    def _in_fresh_process(self, what: str, trial: Callable[[], Result]) -> Result:
        spawning = multiprocessing.get_context("spawn")
        with (
            progress_step(f"{self._speeds.model}: {what}"),
            ProcessPoolExecutor(1, spawning) as process,
        ):
            try:
                return process.submit(trial).result()
            except BrokenExecutor as error:
                raise RunError("A trial died, perhaps of too many --members.") from error


def _with_settings(case: Case, overrides: Mapping[str, Any]) -> Case:
    return replace(case, overrides={**case.overrides, **overrides})


def _total(stages: Sequence[Lap]) -> Lap:
    """Return the stages as one lap: their sums, and the highest of their peaks."""
    return Lap(
        ROUND_ONE,
        seconds=sum(lap.seconds for lap in stages),
        members_seconds=sum(lap.members_seconds for lap in stages),
        peak_megabytes=max(lap.peak_megabytes for lap in stages),
        peak_gpu_megabytes=max(lap.peak_gpu_megabytes for lap in stages),
        megabytes_to_members=sum(lap.megabytes_to_members for lap in stages),
        megabytes_from_members=sum(lap.megabytes_from_members for lap in stages),
    )


def _save(done: Sequence[Speeds], out: Path) -> None:
    laps = [(s.model, members, *astuple(lap)) for s in done for members, lap in s.laps]
    errors = [(s.model, *error) for s in done for error in s.errors]
    ratios = [(s.model, *ratio) for s in done for ratio in s.ratios.items()]
    lap_columns = [column.name for column in fields(Lap)]
    write_atomically(out / "speed.csv", as_csv(["model", "members", *lap_columns], laps))
    write_atomically(out / "sampling.csv", as_csv(["model", "game", "estimator", "error"], errors))
    write_atomically(out / "ratios.csv", as_csv(["model", "what", "ratio"], ratios))
