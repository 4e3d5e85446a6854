"""Round one as a Flower strategy: training collects teachers, evaluation collects prototypes."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Final

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedtally.common.protocol.failures import Failure
from fedtally.common.protocol.fingerprints import sameness
from fedtally.common.protocol.messages import from_record, to_record
from fedtally.common.protocol.requests import Request
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.progress import log, report_progress
from fedtally.server.context import Coordinator
from fedtally.server.evidence.amalgamation.student import Amalgamator
from fedtally.server.evidence.collecting import (
    EvaluatedTeacher,
    average_files,
    average_teachers,
    build_bare_evidence,
    build_class_evidence,
    build_evidence,
    evaluate_teacher,
    with_average_score,
    with_judgements,
)
from fedtally.server.evidence.earlier_run import EarlierRun
from fedtally.server.evidence.holdout_round import judge_round_one, overflowing_teachers
from fedtally.server.evidence.judgements import Judgements
from fedtally.server.evidence.schema import Evidence, EvidenceKind
from fedtally.server.evidence.stages import Stage
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.federation.fedavg import Coalition, train_coalition

# A member whose data changes more often than this in one round one is rejected.
_MAX_CHANGES: Final = 2


class _DataChanged(Exception):  # noqa: N818
    """Some member's answers so far are of data that it no longer has."""


def collect_evidence(coordinator: Coordinator, kind: EvidenceKind) -> None:
    """Collect the kind of evidence that a valuation method needs, and save it in the run folder.

    If a member's data changes meanwhile, the round starts again with the others' teachers.
    """
    federation = coordinator.federation
    roster = federation.roster
    changes: Counter[str] = Counter()
    while True:
        strategy = strategy_for(coordinator, kind)
        initial = to_record(coordinator.initial)
        with suppress(_DataChanged), _without_flowers_round_log():
            strategy.start(federation.grid, initial, strategy.rounds, federation.timeout)
            return
        changed = sorted(roster.changed & roster.profiles.keys())
        changes.update(changed)
        for name in changed:
            roster.changed.remove(name)
            del roster.profiles[name]  # without one, it is asked for nothing else
            if changes[name] > _MAX_CHANGES:
                roster.fail(name, Failure(status="rejected", reason="kept changing its data"))
            else:
                log.warning("The data of %s has changed, so it is asked for it all again.", name)
                federation.fetch_profiles([name])


def strategy_for(coordinator: Coordinator, kind: EvidenceKind) -> "TeacherStrategy":
    """Return the strategy that collects this kind of evidence for the study's task."""
    if coordinator.validation is None:
        return HoldoutStrategy(coordinator)
    if kind == "fedavg":
        return FedAvgStrategy(coordinator)
    if not coordinator.task.task_type.has_classes:
        return TeacherStrategy(coordinator)
    if coordinator.settings.valuation.space:
        return AmalgamationStrategy(coordinator)
    return PrototypeStrategy(coordinator)


class TeacherStrategy(Strategy):
    """The round that every task can have: each member trains a teacher, which is evaluated."""

    rounds = 1
    """Flower's rounds, not the study's."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        self.federation = coordinator.federation
        self.roster = coordinator.federation.roster
        self._store = EvidenceStore(coordinator.out)
        self._teachers: dict[str, EvaluatedTeacher] = {}

    def summary(self) -> None:
        """Log which strategy runs, with how many members."""
        log.debug("%s with %d members", type(self).__name__, len(self.roster.present))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask each member for a teacher, unless this run or an earlier one already has it."""
        self._check_members()
        if earlier := EarlierRun.of(self.coordinator):
            self._take_teachers(earlier)
        for name in self.roster.present:
            if teacher := self._kept_teacher(name):
                self._add_teacher(name, teacher)
        missing = [name for name in self.roster.present if name not in self._teachers]
        initial = from_record(arrays)
        return self.federation.messages(
            self.federation.teacher_request(name, initial) for name in missing
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Save each teacher as it arrives."""
        for name, teacher in self.federation.answers(replies, Stage.TEACHERS):
            fingerprint = self.roster.fingerprints.get(name)
            self._store.save_teacher(name, self.roster.profiles[name], teacher, fingerprint)
            self._add_teacher(name, teacher)
        self._check_members()
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask for nothing more."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Build the evidence from the teachers, and save it."""
        evidence = build_evidence(self.coordinator, self._teachers, self.roster.present)
        self._store.save(self._judged(evidence))
        return MetricRecord({"scored-members": len(evidence.names)})

    def _check_members(self) -> None:
        """End this attempt if a member's data has changed, and the run if too few are answering."""
        if self.roster.changed & self.roster.profiles.keys():
            raise _DataChanged
        self.roster.require_quorum(self.roster.names)

    def _take_teachers(self, earlier: EarlierRun) -> None:
        """Keep each teacher of the earlier run that training would only repeat."""
        for name in self.roster.present:
            if teacher := earlier.teacher(name):
                notes = teacher.notes.model_copy(update={"profile": self.roster.profiles[name]})
                self._store.keep_teacher(name, replace(teacher, notes=notes))
            else:
                log.info("%s trains a teacher, because %s.", name, earlier.why_not_teacher(name))

    def _kept_teacher(self, name: str) -> Arrays | None:
        """Return a member's kept teacher, if that is known to be of the data that it has now."""
        kept = self._store.kept_teacher(name)
        if kept is None or kept.notes.profile != self.roster.profiles[name]:
            return None
        is_same = sameness(kept.notes.fingerprint, self.roster.fingerprints.get(name)) == "same"
        # Release 0.1.0 noted no fingerprint, but a simulation has compared the data itself.
        is_checked = kept.notes.fingerprint is None and self.federation.is_simulated
        if not (is_same or is_checked):
            log.info("%s may have changed its data, so it trains a new teacher.", name)
            return None
        return kept.weights

    def _judged(self, evidence: Evidence) -> Evidence:
        """Add what members say of round one's models, if they have holdouts."""
        if self.coordinator.settings.data.holdout is None:
            return evidence
        judgements = self._judgements(evidence.names)
        if self._teachers and evidence.judged_on == "validation" and judgements.of_kind("joint"):
            average = self._joint_model(evidence.names)
            evidence = with_average_score(evidence, self.coordinator, average)
        return with_judgements(evidence, judgements)

    def _judgements(self, names: Sequence[str]) -> Judgements:
        teachers = {name: self._teachers[name].path for name in names if name in self._teachers}
        joint = partial(self._joint_model, names)
        judgements = judge_round_one(self.coordinator, names, teachers, joint)
        self._check_members()
        return judgements

    def _joint_model(self, names: Sequence[str]) -> Arrays:
        """Return one model that stands for everyone's, and shows no single teacher."""
        profiles = self.roster.profiles
        return average_files({self._teachers[n].path: profiles[n].examples for n in names})

    def _add_teacher(self, name: str, teacher: Arrays) -> None:
        """Evaluate a member's teacher and keep it, or reject the member if it overflows."""
        if evaluated := evaluate_teacher(self.coordinator, name, teacher):
            self._teachers[name] = evaluated
        else:
            self._reject_overflow(name)

    def _reject_overflow(self, name: str) -> None:
        reason = "sent a model whose outputs are NaN or infinite"
        self.roster.fail(name, self.federation.rejection(name, reason))


class HoldoutStrategy(TeacherStrategy):
    """The round of a study with no validation set: members train teachers, and judge them."""

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Build the evidence from members' judgements, and save it."""
        judgements = self._judgements(self.roster.present)
        # A teacher that overflows spoils every ensemble that it is in, so members judge again.
        while overflowing := overflowing_teachers(judgements, self.roster.present):
            for name in overflowing:
                self._reject_overflow(name)
            self._check_members()
            judgements = self._judgements(self.roster.present)
        evidence = build_bare_evidence(self.coordinator, self._teachers, self.roster.present)
        self._store.save(with_judgements(evidence, judgements))
        return MetricRecord({"scored-members": len(evidence.names)})


class PrototypeStrategy(TeacherStrategy):
    """The round of a classification: members train teachers, and embed their data with the probe.

    See docs/method.md, "Round one".
    """

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        self._extractors: dict[str, Arrays] = {}
        self._embed_request = Request()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask each member for its prototypes under each feature extractor."""
        self._extractors = self._make_extractors()
        models = self._extractors.values()
        member_request = self.coordinator.embed_request(self.roster.present, *models)
        self._embed_request = member_request.request
        return self.federation.messages([member_request])

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Build the evidence from the members' prototypes, and save it."""
        answers = dict(self.federation.answers(replies, Stage.PROTOTYPES))
        self._check_members()
        evidence = build_class_evidence(
            self.coordinator, self._teachers, self._extractors, self._embed_request, answers
        )
        self._store.save(self._judged(evidence), **self._extractors)
        return MetricRecord({"scored-members": len(answers)})

    def _make_extractors(self) -> dict[str, Arrays]:
        """Return the models to embed with, by name. The last never saw the validation set."""
        return {"probe": average_teachers([self._teachers[name] for name in self.roster.present])}


class AmalgamationStrategy(PrototypeStrategy):
    """SPACE's single round: the teachers are also amalgamated into a student, to embed with."""

    def _make_extractors(self) -> dict[str, Arrays]:
        coordinator = self.coordinator
        settings = coordinator.settings
        probe = super()._make_extractors()["probe"]
        start = probe if settings.amalgamation.start == "probe" else coordinator.initial
        amalgamator = Amalgamator(
            coordinator.task,
            start,
            coordinator.validation_set,
            settings.amalgamation,
            settings.seed,
        )
        teachers = [self._teachers[name] for name in self.roster.present]
        return {"student": amalgamator.amalgamate(teachers), "probe": probe}


class FedAvgStrategy(PrototypeStrategy):
    """SPACE(Avg): the model from a whole FedAvg training stands in for the student."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        self._model: Arrays = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask for no teachers."""
        return []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Return the model that all members reach by FedAvg, in place of a student."""
        # Everyone is asked in every round, so a member that missed one can join the next.
        sizes = dict.fromkeys(self.roster.names, 0)
        sizes |= {name: profile.examples for name, profile in self.roster.profiles.items()}
        model = self.coordinator.initial
        rounds = self.coordinator.settings.training.rounds
        training = train_coalition(self.federation, Coalition(model, sizes), rounds)
        for round_number, result in enumerate(training, start=1):
            self._check_members()
            report_progress("FedAvg trains the feature extractor", round_number, rounds)
            model = result.after
        self._model = model
        return to_record(model), None

    def _make_extractors(self) -> dict[str, Arrays]:
        # FedAvg's model never saw the validation set, so it can be the probe too.
        return {"student": self._model, "probe": self._model}

    def _joint_model(self, names: Sequence[str]) -> Arrays:
        return self._model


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
