"""Round one as a Flower strategy: training collects teachers, evaluation collects prototypes."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.messages import from_record, to_record
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.progress import log, report_progress
from fedtally.server.context import Coordinator
from fedtally.server.evidence.amalgamation.student import Amalgamator
from fedtally.server.evidence.collecting import (
    EvaluatedTeacher,
    average_teachers,
    build_evidence,
    evaluate_teacher,
)
from fedtally.server.evidence.stages import Stage
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.federation.fedavg import average


def collect_evidence(coordinator: Coordinator, kind: Literal["teachers", "fedavg"]) -> None:
    """Collect the kind of evidence that a valuation method needs, and save it in the run folder."""
    strategy = SpaceAvg(coordinator) if kind == "fedavg" else Space(coordinator)
    federation = coordinator.federation
    with _without_flowers_round_log():
        strategy.start(
            federation.grid, to_record(coordinator.initial), strategy.rounds, federation.timeout
        )


class Space(Strategy):
    """Members train teachers, and embed their data with the student's and the probe's features."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self.federation = coordinator.federation
        self.roster = coordinator.federation.roster
        self.rounds = 1
        self._teachers: dict[str, EvaluatedTeacher] = {}
        self._student: Arrays = {}
        self._probe: Arrays = {}

    def summary(self) -> None:
        log.debug("%s with %d members", type(self).__name__, len(self.roster.present))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.roster.require_quorum(self.roster.names)
        for name in self.roster.present:  # an interrupted run may already have their teachers
            if teacher := EvidenceStore(self.coordinator.out).teacher(
                name, self.roster.profiles[name]
            ):
                self._admit(name, teacher)
        owing = [name for name in self.roster.present if name not in self._teachers]
        initial = from_record(arrays)
        return self.federation.messages(self.federation.teaching(name, initial) for name in owing)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        own = self.coordinator
        for name, teacher in self.federation.answers(replies, Stage.TEACHERS):
            EvidenceStore(own.out).save_teacher(name, self.roster.profiles[name], teacher)
            self._admit(name, teacher)
        self.roster.require_quorum(self.roster.names)
        amalgamator = Amalgamator(
            own.task, own.initial, own.validation, own.settings.amalgamation, own.settings.seed
        )
        teachers = [self._teachers[name] for name in self.roster.present]
        return to_record(amalgamator.amalgamate(teachers)), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if server_round < self.rounds:
            return []
        self._student = from_record(arrays)
        self._probe = self._probe_beside(self._student)
        member_request = self.coordinator.embedding(self.roster.present, self._student, self._probe)
        return self.federation.messages([member_request])

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if server_round < self.rounds:
            return None
        answers = dict(self.federation.answers(replies, Stage.PROTOTYPES))
        self.roster.require_quorum(self.roster.names)
        own = self.coordinator
        evidence = build_evidence(own, self._teachers, self._student, self._probe, answers)
        EvidenceStore(own.out).save(evidence, self._student, self._probe)
        return MetricRecord({"scored-members": len(answers)})

    def _admit(self, name: str, teacher: Arrays) -> None:
        if evaluated := evaluate_teacher(self.coordinator, name, teacher):
            self._teachers[name] = evaluated
        else:
            reason = "sent a model whose outputs are NaN or infinite"
            self.roster.fail(name, Failure(status="rejected", reason=reason))

    def _probe_beside(self, student: Arrays) -> Arrays:
        return average_teachers([self._teachers[name] for name in self.roster.present])


class SpaceAvg(Space):
    """SPACE(Avg): the model from a whole FedAvg training stands in for the student."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        self.rounds = coordinator.settings.training.rounds

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # A member that missed one round is asked again in the next.
        member_request = self.federation.training(
            self.roster.names, from_record(arrays), server_round
        )
        return self.federation.messages([member_request])

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        models = dict(self.federation.answers(replies))
        self.roster.require_quorum(self.roster.names)
        report_progress("FedAvg trains the feature extractor", server_round, self.rounds)
        sizes = {name: self.roster.profiles[name].examples for name in models}
        return to_record(average(models, sizes)), None

    def _probe_beside(self, student: Arrays) -> Arrays:
        return student  # this one never saw the validation set


@contextmanager
def _without_flowers_round_log() -> Iterator[None]:
    """Hide Flower's round-by-round log, whose round numbers would be mistaken for the study's."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
