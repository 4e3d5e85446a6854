"""The coordinator's side: round one and the report, in front of an existing strategy."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedtally.api.data import AnyData, Location
from fedtally.api.in_memory import UserModel
from fedtally.api.report import Report
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_WAIT_SECONDS
from fedtally.common.model.task import load_task, require_layout
from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.messages import from_record
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import unused_path
from fedtally.common.util.names import member_names
from fedtally.common.util.progress import Event, EventWriter, logging_to
from fedtally.flower.envelope import StudyEnvelope
from fedtally.flower.steering import SteeringGrid
from fedtally.flower.study import own_apps_study
from fedtally.server.app import connect, round_one
from fedtally.server.context import Coordinator
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.federation.federation import ExternalNodes, Federation, query_node_names
from fedtally.server.results.schema import RoundResult
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.later_rounds import publish_training
from fedtally.server.run.reporting import load_evidence
from fedtally.server.run.setup import RunOptions, open_job
from fedtally.server.training.history import TrainedRound, round_results
from fedtally.server.training.measuring import add_part
from fedtally.server.training.plan import member_weights, training_groups
from fedtally.server.training.planning import planner_for
from fedtally.server.training.retrainer import Retrainer
from fedtally.server.training.state import RunState

__all__ = ["Tally"]

Evaluate = Callable[[int, ArrayRecord], MetricRecord | None]

_SECONDS_TO_SETTLE: Final = 1
_MISSED: Final = Failure(status="absent", reason="sent no model")


class Tally:
    """Wraps a Flower strategy, to write the report before the strategy's own rounds.

    Args:
        strategy: Any strategy from `flwr.serverapp.strategy`, or one of your own.
        model: The app's model, or a function that returns one.
        validation: The coordinator's data, just as the model takes it, with every class in it.
        test: Data for the training curve.
        settings: Settings by dotted key. State the task, the metric and the app's recipe here.
        members: How many nodes to wait for. By default the strategy's `min_available_nodes`.
        out: The run folder. By default `fedtally-run`, or the next free `fedtally-run-N`.
        report_only: Stop after round one.
    """

    def __init__(
        self,
        strategy: Strategy,
        model: UserModel,
        validation: AnyData,
        *,
        test: AnyData | None = None,
        settings: Mapping[str, Any] | None = None,
        members: int | None = None,
        out: Location | None = None,
        report_only: bool = False,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise InputError("Tally needs a strategy from flwr.serverapp.strategy.")
        self.strategy = strategy
        self.report: Report | None = None
        """There once round one is over."""
        self._model = model
        self._validation = validation
        self._test = test
        self._settings = settings or {}
        self._out = out
        self._report_only = report_only
        self._members = members or getattr(strategy, "min_available_nodes", 1)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Evaluate | None = None,
    ) -> Result:
        """Run round one, and then the strategy's own `start`, whose result it returns."""
        folder = unused_path(Path("fedtally-run")) if self._out is None else Path(self._out)
        with logging_to(_ToFlowersLog()):
            study = self._study(num_rounds, timeout)
            initial = from_record(initial_arrays)
            require_layout(load_task(study), initial, "initial_arrays")
            _wait_for_nodes(grid, self._members)
            # The strategy shows how it asks for training, and each teacher is asked for that way.
            config = ConfigRecord(dict(train_config or {}))
            requests = self.strategy.configure_train(1, initial_arrays, config, grid)
            external_nodes = _external_nodes(
                grid, _envelope_records(study, next(iter(requests), None)), timeout
            )

            with (
                open_job(study, sorted(external_nodes.nodes), RunOptions(folder)) as job,
                logging_to(EventWriter(RunFolder(job.out).events)),
            ):
                coordinator = connect(Federation(grid, job, external_nodes), job, initial)
                round_one(coordinator)
                self.report = Report.read(RunFolder(job.out))
                if self._report_only:
                    return Result()
                rounds = _StrategyRounds(coordinator, self.report, self.strategy, grid, evaluate_fn)
                result = self.strategy.start(
                    rounds.grid,
                    initial_arrays,
                    num_rounds,
                    timeout,
                    train_config,
                    evaluate_config,
                    rounds.evaluate,
                )
                _retrain(coordinator)
                publish_training(coordinator, rounds.state)
                self.report = Report.read(RunFolder(job.out))
                return result

    def _study(self, rounds: int, timeout: float) -> Study:
        # A teacher plays all the rounds at once.
        deadline = min(timeout * rounds, MAX_WAIT_SECONDS)
        settings = {"federation.deadline": deadline, **self._settings, "training.rounds": rounds}
        return own_apps_study(self._validation, self._test, self._model, settings)


class _StrategyRounds:
    """The strategy's rounds: steered by the report, and measured for it."""

    def __init__(
        self,
        coordinator: Coordinator,
        report: Report,
        strategy: Strategy,
        grid: Grid,
        evaluate: Evaluate | None,
    ) -> None:
        recipe = coordinator.settings.training
        nodes = coordinator.federation.nodes()
        [group] = training_groups(
            report, EvidenceStore(coordinator.out).load(), coordinator.settings
        )
        weights = None
        if (recipe.weights, recipe.groups) != ("size", "one"):
            # As examples, so that a strategy that reads them as a count sees a likely one.
            counts = member_weights(group, recipe) * group.examples.sum()
            weights = {
                nodes[n]: float(w) for n, w in zip(group.names, counts, strict=True) if w > 0
            }
            for least in ("min_available_nodes", "min_train_nodes", "min_evaluate_nodes"):
                if getattr(strategy, least, 0) > len(weights):  # or it would wait for ever
                    setattr(strategy, least, len(weights))
        self.grid = SteeringGrid(
            grid, weights, getattr(strategy, "weighted_by_key", "num-examples")
        )
        self.state = RunState(0, {})
        self._coordinator = coordinator
        self._label = group.label
        self._evaluate = evaluate
        self._names = {node: name for name, node in nodes.items()}

    def evaluate(self, number: int, arrays: ArrayRecord) -> MetricRecord | None:
        if number:
            # FedAvg turns whole numbers, such as BatchNorm's counter, into floats.
            initial = self._coordinator.initial
            model = {key: a.astype(initial[key].dtype) for key, a in from_record(arrays).items()}
            history = (*self.state.history, self._result(number, model))
            self.state = RunState(number, {self._label: model}, history=history)
        return self._evaluate(number, arrays) if self._evaluate else None

    def _result(self, number: int, model: Arrays) -> RoundResult:
        names = {node: self._names.get(node, f"node {node}") for node in self.grid.selected_nodes}
        applied_weights = self.grid.applied_weights
        roster = self._coordinator.federation.roster
        for node, name in names.items():
            if node in applied_weights:
                roster.succeed(name)
            else:
                roster.fail(name, _MISSED)
        total = sum(applied_weights.values()) or 1
        weights = dict(
            sorted((names[node], weight / total) for node, weight in applied_weights.items())
        )
        selected = sorted(names.values())
        trained = TrainedRound(self._label, tuple(selected), model, weights, selected)
        return round_results(self._coordinator, number, [trained])[0]


class _ToFlowersLog(logging.Handler):
    """Passes our progress to Flower's log, which `flwr run --stream` shows."""

    _last: Event | None = None

    def emit(self, record: logging.LogRecord) -> None:
        event = Event.of(record)
        flower = logging.getLogger("flwr")
        if event.level >= logging.INFO and not event.done and event != self._last:
            self._last = event
            flower.handle(flower.makeRecord("flwr", event.level, "", 0, event.text, (), None))


def _retrain(coordinator: Coordinator) -> None:
    """Train the coalitions of `valuation.retrain` by FedAvg, with the app's own training function.

    They follow the strategy's rounds, whose messages and whose state at the nodes they can't upset.
    """
    coordinator.federation.roster.way_on = "Run the app again to have the new data valued."
    evidence = load_evidence(coordinator)
    retrainer = Retrainer(coordinator, evidence, planner_for(coordinator, evidence))
    retrainer.finish()
    add_part(coordinator, evidence, retrainer)


def _wait_for_nodes(grid: Grid, least: int) -> None:
    """Wait until there are enough nodes, and no more have just come."""
    before = -1
    while True:
        count = len(list(grid.get_node_ids()))
        if count >= least and count == before:
            return
        if count != before and count < least:
            Event(text=f"Waiting for {least} nodes. {count} are connected.").emit()
        before = count
        time.sleep(_SECONDS_TO_SETTLE)


def _envelope_records(study: Study, request: Message | None) -> RecordDict:
    if request is None or len(request.content.array_records) != 1:
        raise InputError("The strategy's requests to train must hold the model as one ArrayRecord.")
    envelope = StudyEnvelope(
        settings=study.settings,
        task_digest=study.task_digest,
        validation_digest=study.validation_digest,
        message_type=request.metadata.message_type,
        arrays_key=next(iter(request.content.array_records)),
    )
    return envelope.records(request.content)


def _external_nodes(grid: Grid, envelope_records: RecordDict, timeout: float) -> ExternalNodes:
    """Name each node: as it is registered, or else as it calls itself."""
    reported = query_node_names(grid, timeout, envelope_records)
    if not reported:
        raise InputError(
            "No node answered. Call fedtally.flower.client.join on the ClientApp. If it does, "
            "upgrade the members' fedtally, which may not know one of the study's settings."
        )
    registered = {node.node_id: node.name for node in grid.get_nodes()}
    nodes = list(grid.get_node_ids())
    written = [registered.get(node) or reported.get(node) or f"node {node}" for node in nodes]
    return ExternalNodes(
        dict(zip(member_names(written, "the nodes"), nodes, strict=True)), envelope_records
    )
