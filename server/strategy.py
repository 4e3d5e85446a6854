"""Round one as a Flower strategy: training collects teachers, evaluation collects prototypes."""

import math
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedtally.common.arrays import Arrays
from fedtally.common.errors import RunError
from fedtally.common.features import class_means, evaluate
from fedtally.common.progress import advance, log
from fedtally.common.protocol import from_record, to_record
from fedtally.common.prototypes import Prototypes
from fedtally.server.aggregate import average
from fedtally.server.amalgamation.student import Amalgamator
from fedtally.server.coordinator import Coordinator
from fedtally.server.evidence import Evidence, Minutes
from fedtally.server.roster import Failure


class Space(Strategy):
    """SPACE: members train teachers, and embed their data with the student's features."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self.federation = coordinator.federation
        self.roster = coordinator.federation.roster
        self.rounds = 1
        self._teacher_accuracy: dict[str, float] = {}
        self._student: Arrays = {}

    def summary(self) -> None:
        log.debug("%s with %d members", type(self).__name__, len(self.roster.present))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.roster.require_quorum(self.roster.names)
        for name in self.roster.present:  # an interrupted run may already have their teachers
            if teacher := self.coordinator.folder.teacher(name, self.roster.profiles[name]):
                self._admit(name, teacher)
        owing = [name for name in self.roster.present if name not in self._teacher_accuracy]
        errand = self.federation.training(owing, from_record(arrays), round_number=0)
        return self.federation.messages([errand])

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        own = self.coordinator
        for name, teacher in self.federation.answers(replies, "Members train their teachers"):
            own.folder.save_teacher(name, self.roster.profiles[name], teacher)
            self._admit(name, teacher)
        self.roster.require_quorum(self.roster.names)
        amalgamator = Amalgamator(
            own.task, own.initial, own.validation, own.settings.amalgamation, own.settings.seed
        )
        teachers = [own.folder.teacher_path(name) for name in self.roster.present]
        return to_record(amalgamator.amalgamate(teachers)), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if server_round < self.rounds:
            return []
        self._student = from_record(arrays)
        errand = self.coordinator.embedding(self.roster.present, self._student)
        return self.federation.messages([errand])

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if server_round < self.rounds:
            return None
        answers = dict(self.federation.answers(replies, "Members embed their data"))
        self.roster.require_quorum(self.roster.names)
        self.coordinator.folder.save_evidence(self._evidence(answers), self._student)
        return MetricRecord({"scored-members": len(answers)})

    def _admit(self, name: str, teacher: Arrays) -> None:
        own = self.coordinator
        accuracy, loss = evaluate(own.task, teacher, own.validation)
        if math.isfinite(loss):
            self._teacher_accuracy[name] = accuracy
        else:
            reason = "sent a model whose outputs are NaN or infinite"
            self.roster.fail(name, Failure(status="rejected", reason=reason))

    def _evidence(self, answers: dict[str, Arrays]) -> Evidence:
        own, prototypes = self.coordinator, Prototypes.collect(answers)
        accuracy, loss = evaluate(own.task, self._student, own.validation)
        if not math.isfinite(loss):
            raise RunError("The feature extractor diverged. Lower the learning rate.")
        minutes = Minutes(
            profiles={name: self.roster.profiles[name] for name in prototypes.names},
            failures=dict(sorted(self.roster.failures.items())),
            teacher_accuracy=dict(sorted(self._teacher_accuracy.items())),
            extractor_accuracy=accuracy,
            validation_counts=tuple(own.validation.class_counts().tolist()),
            device=own.task.device.type,
        )
        return Evidence(minutes, prototypes, class_means(own.task, self._student, own.validation))


class SpaceAvg(Space):
    """SPACE(Avg): the model from a whole FedAvg training stands in for the student."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        self.rounds = coordinator.settings.training.rounds

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # A member that missed one round is asked again in the next.
        errand = self.federation.training(self.roster.names, from_record(arrays), server_round)
        return self.federation.messages([errand])

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        models = dict(self.federation.answers(replies))
        self.roster.require_quorum(self.roster.names)
        advance("FedAvg trains the feature extractor", server_round, self.rounds)
        sizes = {name: self.roster.profiles[name].examples for name in models}
        return to_record(average(models, sizes)), None
