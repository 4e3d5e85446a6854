"""The trials that `bench speed` times. Each runs in a fresh process, for a true peak memory."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Final, cast

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn

from fedtally.bench.case import Case
from fedtally.bench.speed import slow_ways
from fedtally.bench.speed.stopwatch import Lap, Stopwatch
from fedtally.common.errors import RunError
from fedtally.common.model.compute import backend_on, to_device
from fedtally.common.model.device import best_device
from fedtally.common.model.inference import ModelOutputs, infer, run_inference
from fedtally.common.model.task import load_task
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Floats
from fedtally.deploy.simulation.inline import inline_grid
from fedtally.server.app import connect, round_one
from fedtally.server.evidence.amalgamation.batches import Teacher
from fedtally.server.evidence.amalgamation.student import Amalgamator
from fedtally.server.evidence.schema import ClassEvidence, Evidence, with_classes
from fedtally.server.federation.federation import Federation
from fedtally.server.federation.grid import MeteredGrid
from fedtally.server.run.folder import RunFolder
from fedtally.server.training.plan import training_groups
from fedtally.server.training.rounds import run_round
from fedtally.server.training.state import RunState
from fedtally.server.valuation.forecast.game import Forecast
from fedtally.server.valuation.game import score_all_coalitions
from fedtally.server.valuation.shapley.exact import exact_shapley
from fedtally.server.valuation.shapley.values import logistic_utility
from fedtally.server.valuation.space import PrototypeGame

START: Final = "Members count their examples"
FEDAVG: Final = "One FedAvg round"
ALONE: Final = "The student alone"
AMALGAMATION: Final = "Amalgamation"
PAPERS_LOOP: Final = "The paper's loop"
EXACT: Final = "Exact SPACE values"
EXACT_BY_LOOP: Final = "Exact SPACE values, coalition by coalition"
EXACT_BY_SHAPIQ: Final = "Exact SPACE values, by shapiq"


def time_round_one(case: Case, out: Path) -> tuple[list[Lap], Lap]:
    """Return a lap for each stage of round one, and one for a round of training after it."""
    shutil.rmtree(out, ignore_errors=True)
    study = Study.load(case.study, case.overrides)
    sites = dict(case.sites)
    watch = Stopwatch()
    names = tuple(sites)
    job = Job(study=study, members=names, out=out, report_only=True, sites=sites, turns=len(names))
    load_task(study)  # imports are no part of the round
    with watch.timing(START, by_stages=True):
        grid = MeteredGrid(inline_grid(job), watch.exchanged)
        coordinator = connect(Federation(grid, job), job)
        report = round_one(coordinator)
    if failures := coordinator.federation.roster.failures:
        raise RunError(" ".join(f"{name} {each.reason}." for name, each in failures.items()))
    stages = list(watch.laps)
    groups = training_groups(report, RunFolder(out).evidence.load(), study.settings)
    state = RunState(0, {group.label: coordinator.initial for group in groups})
    with watch.timing(FEDAVG) as training:
        run_round(coordinator, groups, state)
    return stages, training


def time_amalgamation(case: Case, run: Path) -> dict[str, list[Lap]]:
    """Time the student alone, amalgamation and the paper's loop, on the teachers in `run`.

    Returns those three laps for each kind of tap.
    """
    paths = [RunFolder(run).evidence.teacher_path(name) for name, _ in case.sites]
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports much of torch
    laps = {}
    for tap, amalgamator in _amalgamators(case):
        watch = Stopwatch()
        with watch.timing(ALONE):
            slow_ways.student_alone(amalgamator)
        with watch.timing(AMALGAMATION):  # with the teachers' predictions, as the paper's loop is
            amalgamator.amalgamate([_teacher(amalgamator, path) for path in paths])
        with watch.timing(PAPERS_LOOP):
            slow_ways.papers_loop(amalgamator, paths)
        laps[tap] = watch.laps
    return laps


def time_exact_values(run: Path, members: int) -> list[Lap]:
    """Time exact SPACE values by our game, by a plain loop and by shapiq, which must agree."""
    from fedtally.bench.speed.estimators import exact_by_shapiq  # its memory is no part of others

    evidence = _first_members(RunFolder(run).evidence.load(), members)
    watch = Stopwatch()
    ours = PrototypeGame(evidence.prototypes, evidence.validation_means, backend_on(best_device()))
    loop = slow_ways.one_by_one(evidence.prototypes, evidence.validation_means)
    ways: dict[str, Callable[[], Floats]] = {
        EXACT: lambda: exact_shapley(ours, members).values,
        EXACT_BY_LOOP: lambda: exact_shapley(loop, members).values,
        EXACT_BY_SHAPIQ: lambda: exact_by_shapiq(ours, members),
    }
    expected = ways[EXACT]()
    for name, way in ways.items():
        with watch.timing(name):
            values = way()
        if not np.allclose(values, expected, rtol=0, atol=1e-9):
            raise RunError(f"{name} differ from fedtally's, so their times can't be compared.")
    return watch.laps


def sampling_errors(run: Path, members: int, budget: int) -> dict[str, dict[str, float]]:
    """Return each estimator's error at this budget, for each method's game."""
    from fedtally.bench.speed.estimators import errors_against

    evidence = _first_members(RunFolder(run).evidence.load(), members)
    backend = backend_on(best_device())
    settings = evidence.metadata.settings

    scores = PrototypeGame(evidence.prototypes, evidence.validation_means, backend).table()
    tables = {
        "forecast": score_all_coalitions(
            Forecast(evidence, settings.seed, backend).accuracies, members
        ),
        "space": logistic_utility(scores, scores[-1:], settings.valuation),
    }
    return {method: dict(errors_against(table, budget)) for method, table in tables.items()}


def _teacher(amalgamator: Amalgamator, path: Path) -> Teacher:
    outputs = run_inference(amalgamator.task, load_file(path), amalgamator.validation)
    return Teacher(path, cast(ModelOutputs, outputs).predictions)


def _amalgamators(case: Case) -> Iterator[tuple[str, Amalgamator]]:
    """Yield an amalgamator for the study's own tap and, as the paper has it, for a feature map."""
    study = Study.load(case.study, case.overrides)
    task = load_task(study)
    validation = study.validation_set()
    settings = study.settings
    initial = task.initial_weights(settings.seed, validation)
    amalgamator = Amalgamator(task, initial, validation, settings.amalgamation, settings.seed)
    model = task.model(initial)
    sample = to_device(validation.inputs(np.arange(1)), task.device)
    if any(tap.ndim == 4 for tap in infer(task, model, sample).taps):
        yield "feature maps", amalgamator
        return
    yield "feature vectors", amalgamator
    if convolutions := [name for name, m in model.named_modules() if isinstance(m, nn.Conv2d)]:
        layers = replace(task.layers, taps=(convolutions[-1],))
        yield "feature maps", replace(amalgamator, task=replace(task, layers=layers))


def _first_members(evidence: Evidence, members: int) -> ClassEvidence:
    """Return the evidence of only the first so many members."""
    evidence = with_classes(evidence)
    names = evidence.names[:members]
    profiles = {name: evidence.metadata.profiles[name] for name in names}
    return replace(
        evidence,
        metadata=evidence.metadata.model_copy(update={"profiles": profiles}),
        prototypes=evidence.prototypes.of(names),
        probe=replace(evidence.probe, prototypes=evidence.probe.prototypes.of(names)),
        predictions=cast(Floats, evidence.predictions)[:members],
    )
