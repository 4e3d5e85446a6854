"""The coordinator's link to its members: every request leaves here, and every answer is checked."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedtally.common.limits import MAX_WAIT_SECONDS
from fedtally.common.model.server_optimizers import ServerOptimizer, server_optimizer_of
from fedtally.common.privacy.plan import Plan
from fedtally.common.protocol.column_shifts import summarises_columns
from fedtally.common.protocol.evaluations import is_plausible_evaluation
from fedtally.common.protocol.failures import OTHER_DATA, Failure, Fault
from fedtally.common.protocol.many_models import answer_layout, joined, models_in_answer
from fedtally.common.protocol.messages import (
    TERMS,
    BadAnswerError,
    body_of,
    checked_arrays,
    fingerprint_in,
    pack,
    to_record,
)
from fedtally.common.protocol.requests import (
    Deliver,
    Embed,
    Evaluate,
    Limits,
    Name,
    NameQuery,
    Personalise,
    Profile,
    ProfileQuery,
    Request,
    StatusQuery,
    Train,
    TrainMany,
    counts_repeats,
)
from fedtally.common.protocol.versions import protocol_for
from fedtally.common.study.job import Job
from fedtally.common.study.rules import settings_of, used_values
from fedtally.common.util.arrays import Arrays, Layout, layout_of
from fedtally.common.util.progress import log, report_progress
from fedtally.server.federation.fedavg import Coalition
from fedtally.server.federation.grid import StreamingGrid
from fedtally.server.federation.refusals import (
    LATE,
    NOT_CONNECTED,
    failure_of,
    is_unknown_request,
    limit_in,
)
from fedtally.server.federation.roster import Roster
from fedtally.server.federation.signatures import SignatureChecker
from fedtally.server.federation.workloads import Assignment, Workload, workloads_of

_COUNT: Final = np.dtype(np.int64)


@dataclass(frozen=True)
class MemberRequest:
    """One request, with its arrays, for each of these members."""

    names: Sequence[str]
    request: Request
    arrays: Arrays
    answer: Layout
    """The names, shapes and types of the arrays that an answer must hold."""


@dataclass(frozen=True)
class ExternalNodes:
    """Members that run a Flower app of their own, and so have no kit."""

    nodes: dict[str, int]
    envelope_records: RecordDict
    """Records to add to every request."""


@dataclass(frozen=True)
class _Sent:
    """A message that awaits one member's reply."""

    name: str
    request: Request
    answer: Layout
    message: Message


class Federation:
    """Sends requests to members through a Flower grid, and keeps the roster of who answers."""

    def __init__(self, grid: Grid, job: Job, external_nodes: ExternalNodes | None = None) -> None:
        self.grid = StreamingGrid(grid)
        self._job = job
        self.settings = job.study.settings
        self._limits = self.settings.federation
        self._task_type = self.settings.data.task_type
        self._classes = len(self._task_type.classes) if self._task_type.has_classes else 0
        plan = Plan.of(job.study.rules)
        self.roster = Roster(job.members, self._limits.quorum, plan.extra_models if plan else None)
        self.signatures = SignatureChecker(job)
        self.timeout = job.turns * self._limits.deadline + self._limits.grace
        self._terms: dict[str, int | float | str] = {
            "protocol": protocol_for(job.study.agreed),
            "study": job.study.digest,
            "changes": json.dumps(used_values(job.study.changes)),
        }
        self._unregistered_nodes = external_nodes.nodes if external_nodes else {}
        self._envelope_records = external_nodes.envelope_records if external_nodes else RecordDict()
        self._sent: list[_Sent] = []

    @property
    def is_simulated(self) -> bool:
        """Whether the coordinator has the members' data itself."""
        return bool(self._job.sites)

    def wait_for_members(self) -> None:
        """Wait until all members are connected, or `federation.grace` is over."""
        total = len(self.roster.names)
        wait_until = time.monotonic() + self._limits.grace
        while True:
            if self.is_simulated and len(list(self.grid.get_node_ids())) == total:
                names = query_node_names(self.grid, self.timeout)
                self._unregistered_nodes = {name: node for node, name in names.items()}
            connected = len(self.nodes())
            report_progress("Members connect", connected, total)
            if connected == total or time.monotonic() > wait_until:
                return
            time.sleep(0.5)

    def nodes(self) -> dict[str, int]:
        """Return the node ID of each connected member.

        A deployed member has the name that its key is registered under. Others name themselves.
        """
        nodes = self._unregistered_nodes
        if not nodes:
            nodes = {node.name: node.node_id for node in self.grid.get_nodes()}
        return {name: node for name, node in nodes.items() if name in self.roster.names}

    def fetch_profiles(self, names: Sequence[str] | None = None) -> None:
        """Put the profiles, fingerprints and limits of these members, or of all, in the roster."""
        answer: Layout = {
            "examples": ((), _COUNT),
            "counts": ((self._classes,), _COUNT),
            "oddities": ((len(self.settings.data.columns),), _COUNT),
        }
        if size := self._task_type.summary_size:
            answer["summary"] = ((size,), np.dtype(np.float64))
        if self.settings.data.image_ranges:
            answer["image_anomaly"] = ((), _COUNT)
        # A deployed member goes by its kit's study, whatever `--set` has changed.
        held = self.settings if self._job.sites else settings_of(self._job.study.agreed)
        if summarises_columns(held):
            answer["column_shifts"] = ((len(held.data.columns), 2), _COUNT)
        if counts_repeats(held):
            answer["repeats"] = ((), _COUNT)
        names = self.roster.names if names is None else names
        queries = self.messages([MemberRequest(names, ProfileQuery(), {}, answer)])
        replies = self.grid.send_and_receive(queries, timeout=self.timeout)
        for sent, reply in self._replies_to_sent(replies, "Members count their examples"):
            name, arrays = sent.name, self._recorded(sent, reply)
            if reply is None or arrays is None:
                continue
            try:
                self._note_limits(name, reply)
                self.roster.profiles[name] = Profile.of(arrays)
            except (ValueError, BadAnswerError):
                self.roster.fail(name, Failure(status="rejected", reason="sent impossible counts"))
            self.roster.fingerprints.pop(name, None)
            if fingerprint := fingerprint_in(reply.content):
                self.roster.fingerprints[name] = fingerprint

    def check_members(self) -> None:
        """Put in the roster who could take part, without spending any of a privacy budget."""
        if self.settings.privacy.epsilon is None:
            self.fetch_profiles()  # release 0.1.0 knows no other way
        else:
            self.ask([MemberRequest(self.roster.names, StatusQuery(), {}, {})])

    def _note_limits(self, name: str, reply: Message) -> None:
        if "body" in reply.content:
            self.roster.note_limit(name, body_of(reply.content, Limits).extra_models)

    @cached_property
    def server_optimizer(self) -> ServerOptimizer:
        """The study's server optimiser."""
        from fedtally.common.model.task import load_task  # late, so that `status` needs no torch

        return server_optimizer_of(self.settings.training, load_task(self._job.study))

    def train(self, coalitions: Sequence[Coalition], round_number: int) -> list[dict[str, Arrays]]:
        """Have each coalition's members train its model, and return their local models.

        This makes the federation a `fedavg.Trainer`. A member gets all of its models in one
        message. If its main model doesn't come back, the extra work may be to blame, so it is asked
        for that model alone before it counts as failed.
        """
        workloads = workloads_of(coalitions, Train.in_round(round_number, self.settings))
        local_models: list[dict[str, Arrays]] = [{} for _ in coalitions]

        def keep(name: str, assignment: Assignment, model: Arrays) -> None:
            for index in assignment.coalitions:
                local_models[index][name] = model

        ask_again: dict[str, Assignment] = {}
        replies = self._exchange(_training_request(*each) for each in workloads.items())
        for sent, reply in self._replies_to_sent(replies):
            workload = workloads[sent.name]
            main = workload.main
            if workload.has_extra_models:
                trained = self._models_in(sent, reply, workload)
                for assignment, model in trained:
                    keep(sent.name, assignment, model)
                has_other_data = self.roster.failures.get(sent.name) == OTHER_DATA
                if (
                    main
                    and sent.name not in local_models[main.coalitions[0]]
                    and not has_other_data
                ):
                    ask_again[sent.name] = main
            elif main and (answer := self._recorded(sent, reply)) is not None:
                keep(sent.name, main, answer)

        if ask_again:
            alone = (_training_request(name, Workload([main])) for name, main in ask_again.items())
            for name, model in self.ask(alone).items():
                keep(name, ask_again[name], model)
        return local_models

    def _models_in(
        self, sent: _Sent, reply: Message | None, workload: Workload
    ) -> list[tuple[Assignment, Arrays]]:
        """Return the models in a reply to `TrainMany`, and record any limit or failure."""
        if reply and reply.has_error():
            if is_unknown_request(reply.error):
                self.roster.note_old_release(sent.name)
                return []
            limit = limit_in(reply.error)
            if limit is not None and limit < workload.request.extra_models:
                self.roster.note_limit(sent.name, limit)
                return []
        elif reply:
            with suppress(BadAnswerError):  # its models may be sound all the same
                self._note_limits(sent.name, reply)
        answer = self._check(sent, reply)
        if not isinstance(answer, Failure):
            self.roster.succeed(sent.name)
            trained = models_in_answer(answer)
            return [(workload.assignments[row], model) for row, model in trained.items()]
        if workload.main and answer != OTHER_DATA:
            log.info("%s %s, so it is asked for the main model alone.", sent.name, answer.reason)
        else:
            self.roster.fail(sent.name, answer)
        return []

    def teacher_request(self, name: str, initial: Arrays) -> MemberRequest:
        """Return the request that has a member train its teacher from the initial model."""
        request = Train.for_teacher(self.roster.profiles[name].examples, self.settings)
        return MemberRequest([name], request, initial, layout_of(initial))

    def embed_request(
        self,
        names: Sequence[str],
        extractors: Sequence[Arrays],
        width: int,
        round_number: int,
        radii: tuple[float, ...] = (),
    ) -> MemberRequest:
        """Return the request for members' prototypes under each extractor of `width` features."""
        answer: Layout = {
            "means": ((len(extractors), self._classes, width), np.dtype(np.float32)),
            "counts": ((self._classes,), _COUNT),
        }
        request = Embed(extractors=len(extractors), round=round_number, radii=radii)
        return MemberRequest(names, request, joined(extractors), answer)

    def delivery_request(self, names: Sequence[str], model: Arrays) -> MemberRequest:
        """Return the request that hands members their finished model."""
        return MemberRequest(names, Deliver(), model, {})

    def ask(self, member_requests: Iterable[MemberRequest]) -> dict[str, Arrays]:
        """Send the requests in one exchange, and return the usable answers by member."""
        return dict(self.answers(self._exchange(member_requests)))

    def _exchange(self, member_requests: Iterable[MemberRequest]) -> Iterator[Message]:
        """Send the requests, and return their replies, which may take as long as the largest."""
        messages = self.messages(member_requests)
        timeout = max((each.metadata.ttl for each in messages), default=self.timeout)
        return self.grid.send_and_receive(messages, timeout=timeout)

    def messages(self, member_requests: Iterable[MemberRequest]) -> list[Message]:
        """Begin an exchange, and return its messages. Give their replies to `answers`."""
        self._sent = []
        nodes = self.nodes()
        member_requests = list(member_requests)
        # One copy of each set of arrays, however many members get it.
        distinct = {id(each.arrays): each.arrays for each in member_requests}
        records = {key: to_record(arrays) for key, arrays in distinct.items()}
        deadlines = [self._deadline_for(each.request) for each in member_requests]
        # A member may have to wait for its turn behind the slowest.
        longest = max(deadlines, default=0)
        timeout = self._job.turns * longest + self._limits.grace
        for member_request, deadline in zip(member_requests, deadlines, strict=True):
            request = member_request.request
            record = records[id(member_request.arrays)]
            for name in member_request.names:
                if name not in nodes:
                    self.roster.fail(name, NOT_CONNECTED)
                elif name in self.roster.profiles or isinstance(
                    request, (ProfileQuery, StatusQuery)
                ):
                    content = self._content(request, record, deadline)
                    message = Message(content, nodes[name], request.message_type, ttl=timeout)
                    self._sent.append(_Sent(name, request, member_request.answer, message))
        return [sent.message for sent in self._sent]

    def answers(self, replies: Iterable[Message], step: str = "") -> Iterator[tuple[str, Arrays]]:
        """Yield each usable answer with its member's name, and record the others as failures.

        If `step` is given, progress is reported under that name.
        """
        for sent, reply in self._replies_to_sent(replies, step):
            if (answer := self._recorded(sent, reply)) is not None:
                yield sent.name, answer

    def _replies_to_sent(
        self, replies: Iterable[Message], step: str = ""
    ) -> Iterator[tuple[_Sent, Message | None]]:
        """Yield each message of the exchange with its reply, or last with None if it had none."""
        waiting = self._sent
        total = len(waiting)
        if step and total:
            report_progress(step, 0, total)
        for reply in replies:
            # Not by sender: the SuperLink itself replies for a node that has gone.
            answered = reply.metadata.reply_to_message_id
            sent = next((s for s in waiting if s.message.metadata.message_id == answered), None)
            if sent is None:
                continue
            waiting = [other for other in waiting if other is not sent]
            yield sent, reply
            if step:
                report_progress(step, total - len(waiting), total)
        for sent in waiting:
            yield sent, None

    def _recorded(self, sent: _Sent, reply: Message | None) -> Arrays | None:
        """Put a reply's success or failure in the roster, and return its arrays if it has any."""
        answer = self._check(sent, reply)
        if reply and _refuses_foreign_models(sent, reply):
            self.roster.note_refusal_of_foreign_models(sent.name)
        elif isinstance(answer, Failure):
            self.roster.fail(sent.name, answer)
        else:
            self.roster.succeed(sent.name)
            return answer
        return None

    def _check(self, sent: _Sent, reply: Message | None) -> Arrays | Failure:
        """Return a reply's arrays if they are what was asked for, or else what is wrong."""
        if reply is None:
            return LATE
        if reply.has_error():
            return failure_of(reply.error)
        try:
            arrays = checked_arrays(reply.content, sent.answer)
        except BadAnswerError as error:
            return self.rejection(sent.name, str(error))
        if fault := self.signatures.fault_in(sent.name, sent.request, sent.message, reply, arrays):
            return Failure(status="rejected", reason=fault)
        if self._is_from_other_data(sent, reply):
            return OTHER_DATA
        is_evaluation = isinstance(sent.request, (Evaluate, Personalise))
        if is_evaluation and not is_plausible_evaluation(self.settings.metric, arrays):
            return Failure(status="rejected", reason="sent impossible statistics of its holdout")
        is_embedding = isinstance(sent.request, Embed)
        if is_embedding and tuple(arrays["counts"]) != self.roster.profiles[sent.name].counts:
            return Failure(status="rejected", reason="sent other class counts than it declared")
        return arrays

    def _is_from_other_data(self, sent: _Sent, reply: Message) -> bool:
        """Tell whether an answer lacks the fingerprint that came with its member's profile."""
        if isinstance(sent.request, (ProfileQuery, Deliver)):
            return False
        return self.roster.fingerprints.get(sent.name) not in (None, fingerprint_in(reply.content))

    def rejection(self, name: str, reason: str) -> Failure:
        """Return the failure of a member's answer, with any likely cause that its profile shows."""
        profile = self.roster.profiles.get(name)
        cause = self._task_type.fault_in_summary(profile.summary) if profile else None
        return Failure(status="rejected", reason=f"{reason}: {cause}" if cause else reason)

    def _deadline_for(self, request: Request) -> float:
        """Return the seconds that a member has: `federation.deadline` for each model to train."""
        models = len(request.recipes) if isinstance(request, TrainMany) else 1
        return min(models * self._limits.deadline, MAX_WAIT_SECONDS)

    def _content(self, request: Request, arrays: ArrayRecord, deadline: float) -> RecordDict:
        content = pack(request, arrays)
        content[TERMS] = ConfigRecord({**self._terms, "deadline": deadline})
        content.update(self._envelope_records)
        return content


def query_node_names(
    grid: Grid, timeout: float, envelope_records: RecordDict | None = None
) -> dict[int, str]:
    """Ask every node for its name, and return the names of those that answer, by node ID."""
    content = pack(NameQuery())
    content.update(envelope_records or {})
    calls = [Message(content, n, NameQuery.message_type, ttl=timeout) for n in grid.get_node_ids()]
    return {
        reply.metadata.src_node_id: body_of(reply.content, Name).name
        for reply in grid.send_and_receive(calls, timeout=timeout)
        if reply.has_content()
    }


def _training_request(name: str, workload: Workload) -> MemberRequest:
    main = workload.main
    if main and not workload.has_extra_models:
        return MemberRequest([name], main.recipe, main.model, layout_of(main.model))
    arrays = joined([each.model for each in workload.assignments])
    answer = answer_layout(arrays, len(workload.assignments))
    return MemberRequest([name], workload.request, arrays, answer)


def _refuses_foreign_models(sent: _Sent, reply: Message) -> bool:
    request = sent.request
    is_foreign = isinstance(request, Evaluate) and request.foreign
    return is_foreign and reply.has_error() and reply.error.code == Fault.FOREIGN_MODELS
