"""The one seam through which all contact with members passes. Answers leave it checked."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.protocol.failures import Failure, Fault
from fedtally.common.protocol.messages import (
    TERMS,
    BadAnswerError,
    body_of,
    checked_arrays,
    pack,
    to_record,
)
from fedtally.common.protocol.requests import (
    PROTOCOL_VERSION,
    Deliver,
    Embed,
    Name,
    NameQuery,
    Profile,
    ProfileQuery,
    Request,
    Train,
)
from fedtally.common.study.job import Job
from fedtally.common.study.rules import used_values
from fedtally.common.util.arrays import Arrays, Layout, layout_of
from fedtally.common.util.progress import report_progress
from fedtally.server.federation.grid import StreamingGrid
from fedtally.server.federation.roster import Roster

_COUNT: Final = np.dtype(np.int64)
_LATE: Final = Failure(status="absent", reason="did not answer by its deadline")
_CRASHED: Final = Failure(status="absent", reason="crashed")
_NOT_CONNECTED: Final = Failure(status="absent", reason="was not connected")
_FAULTS: Final[dict[int, Failure]] = {
    ErrorCode.MESSAGE_UNAVAILABLE: _LATE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: _LATE,
    ErrorCode.NODE_UNAVAILABLE: Failure(status="absent", reason="lost its connection"),
    ErrorCode.CLIENT_APP_CRASHED: _CRASHED,
    Fault.CRASHED: _CRASHED,
    Fault.LATE: _LATE,
    Fault.BAD_DATA: Failure(status="absent", reason="could not read its data"),
    Fault.OTHER_PROTOCOL: Failure(status="rejected", reason="runs another version of fedtally"),
    Fault.OTHER_STUDY: Failure(status="rejected", reason="holds another version of the study"),
}


@dataclass(frozen=True)
class MemberRequest:
    """One request, with its arrays, for each of these members."""

    names: Sequence[str]
    request: Request
    arrays: Arrays
    answer: Layout


@dataclass(frozen=True)
class ExternalNodes:
    """Members that run a Flower app of their own, and so have no kit."""

    nodes: dict[str, int]
    envelope_records: RecordDict
    """Records to add to every request."""


@dataclass(frozen=True)
class _Sent:
    name: str
    member_request: MemberRequest
    message: Message


class Federation:
    def __init__(self, grid: Grid, job: Job, external_nodes: ExternalNodes | None = None) -> None:
        self.grid = StreamingGrid(grid)
        self._job, self._settings = job, job.study.settings
        self._rules, self._classes = self._settings.federation, len(self._settings.data.classes)
        self.roster = Roster(job.members, self._rules.quorum)
        self.timeout = job.turns * self._rules.deadline + self._rules.grace
        self._terms: dict[str, int | float | str] = {
            "protocol": PROTOCOL_VERSION,
            "study": job.study.digest,
            "changes": json.dumps(used_values(job.study.changes)),
            "deadline": self._rules.deadline,
        }
        self._called = external_nodes.nodes if external_nodes else {}
        self._envelope_records = external_nodes.envelope_records if external_nodes else RecordDict()
        self._sent: list[_Sent] = []

    def wait_for_members(self) -> None:
        """Until all are connected, or their grace is over."""
        step, total = "Members connect", len(self.roster.names)
        give_up = time.monotonic() + self._rules.grace
        while True:
            if self._job.sites and len(list(self.grid.get_node_ids())) == total:
                names = query_node_names(self.grid, self.timeout)
                self._called = {name: node for node, name in names.items()}
            report_progress(step, connected := len(self.nodes()), total)
            if connected == total or time.monotonic() > give_up:
                return
            time.sleep(0.5)

    def nodes(self) -> dict[str, int]:
        """The connected members' nodes. A deployed member is who its key is registered as."""
        nodes = self._called or {node.name: node.node_id for node in self.grid.get_nodes()}
        return {name: node for name, node in nodes.items() if name in self.roster.names}

    def fetch_profiles(self) -> None:
        """Learn what each member holds."""
        answer: Layout = {
            "examples": ((), _COUNT),
            "counts": ((self._classes,), _COUNT),
            "oddities": ((len(self._settings.data.columns),), _COUNT),
        }
        hellos = self.messages([MemberRequest(self.roster.names, ProfileQuery(), {}, answer)])
        replies = self.grid.send_and_receive(hellos, timeout=self.timeout)
        for name, arrays in self.answers(replies, "Members count their examples"):
            try:
                self.roster.profiles[name] = Profile(
                    examples=arrays["examples"].item(),
                    counts=tuple(arrays["counts"].tolist()),
                    oddities=tuple(map(ColumnAnomaly, arrays["oddities"].tolist())),
                )
            except ValueError:
                self.roster.fail(name, Failure(status="rejected", reason="sent impossible counts"))

    def training(self, names: Sequence[str], weights: Arrays, round_number: int) -> MemberRequest:
        request = Train.in_round(round_number, self._settings)
        return MemberRequest(names, request, weights, layout_of(weights))

    def teaching(self, name: str, initial: Arrays) -> MemberRequest:
        request = Train.for_teacher(self.roster.profiles[name].examples, self._settings)
        return MemberRequest([name], request, initial, layout_of(initial))

    def embedding(
        self, names: Sequence[str], extractors: Sequence[Arrays], width: int, round_number: int
    ) -> MemberRequest:
        stacked = {key: np.stack([each[key] for each in extractors]) for key in extractors[0]}
        answer: Layout = {
            "means": ((len(extractors), self._classes, width), np.dtype(np.float32)),
            "counts": ((self._classes,), _COUNT),
        }
        return MemberRequest(
            names, Embed(extractors=len(extractors), round=round_number), stacked, answer
        )

    def delivery(self, names: Sequence[str], model: Arrays) -> MemberRequest:
        return MemberRequest(names, Deliver(), model, {})

    def ask(self, member_requests: Iterable[MemberRequest]) -> dict[str, Arrays]:
        replies = self.grid.send_and_receive(self.messages(member_requests), timeout=self.timeout)
        return dict(self.answers(replies))

    def messages(self, member_requests: Iterable[MemberRequest]) -> list[Message]:
        """Begin an exchange, whose replies go to `answers`."""
        self._sent, nodes = [], self.nodes()
        member_requests = list(member_requests)
        distinct = {
            id(member_request.arrays): member_request.arrays for member_request in member_requests
        }
        records = {key: to_record(arrays) for key, arrays in distinct.items()}
        for member_request in member_requests:
            record = records[id(member_request.arrays)]  # one copy, however many members get it
            for name in member_request.names:
                if name not in nodes:
                    self.roster.fail(name, _NOT_CONNECTED)
                elif name in self.roster.profiles or isinstance(
                    member_request.request, ProfileQuery
                ):
                    message = self._message(nodes[name], member_request.request, record)
                    self._sent.append(_Sent(name, member_request, message))
        return [sent.message for sent in self._sent]

    def answers(self, replies: Iterable[Message], step: str = "") -> Iterator[tuple[str, Arrays]]:
        """The usable answers by member. The roster hears of every other member that was asked."""
        waiting, total = self._sent, len(self._sent)
        if step and total:
            report_progress(step, 0, total)
        for reply in replies:
            # Not by sender: the SuperLink itself replies for a node that has gone.
            answered = reply.metadata.reply_to_message_id
            sent = next((s for s in waiting if s.message.metadata.message_id == answered), None)
            if sent is None:
                continue
            waiting = [other for other in waiting if other is not sent]
            answer = self._check(sent, reply)
            if isinstance(answer, Failure):
                self.roster.fail(sent.name, answer)
            else:
                self.roster.succeed(sent.name)
                yield sent.name, answer
            if step:
                report_progress(step, total - len(waiting), total)
        for sent in waiting:
            self.roster.fail(sent.name, _LATE)

    def _check(self, sent: _Sent, reply: Message) -> Arrays | Failure:
        if reply.has_error():
            return _failure_of(reply.error)
        try:
            arrays = checked_arrays(reply.content, sent.member_request.answer)
        except BadAnswerError as error:
            return Failure(status="rejected", reason=str(error))
        is_embedding = isinstance(sent.member_request.request, Embed)
        if is_embedding and tuple(arrays["counts"]) != self.roster.profiles[sent.name].counts:
            return Failure(status="rejected", reason="sent other class counts than it declared")
        return arrays

    def _message(self, node: int, request: Request, arrays: ArrayRecord) -> Message:
        content = pack(request, arrays)
        content[TERMS] = ConfigRecord({**self._terms})
        content.update(self._envelope_records)
        return Message(content, node, request.message_type, ttl=self.timeout)


def query_node_names(
    grid: Grid, timeout: float, envelope_records: RecordDict | None = None
) -> dict[int, str]:
    """What each node calls itself, if it answers."""
    content = pack(NameQuery())
    content.update(envelope_records or {})
    calls = [Message(content, n, NameQuery.message_type, ttl=timeout) for n in grid.get_node_ids()]
    return {
        reply.metadata.src_node_id: body_of(reply.content, Name).name
        for reply in grid.send_and_receive(calls, timeout=timeout)
        if reply.has_content()
    }


def _failure_of(error: Error) -> Failure:
    """Our own words for an error. Of what a member wrote, only an exception's name is kept."""
    name = error.reason or ""
    if error.code == Fault.RAISED and name == "OutOfMemoryError":
        return Failure(status="absent", reason="ran out of GPU memory at this training.batch-size")
    if error.code == Fault.RAISED and name.isidentifier() and len(name) <= 60:
        return Failure(status="absent", reason=f"raised {name}")
    stopped = Failure(status="absent", reason=f"stopped with Flower's error code {error.code}")
    return _FAULTS.get(error.code, stopped)
