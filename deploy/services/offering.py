"""Bringing the coordinator's proposal to its members, and learning who is behind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import numpy as np
from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fedtally.common.protocol.messages import TERMS, pack, to_record
from fedtally.common.protocol.requests import NameQuery
from fedtally.common.protocol.versions import FIRST_PROTOCOL, protocol_for
from fedtally.common.study.study import Study
from fedtally.common.util.build import this_build
from fedtally.deploy.bundle.proposal import (
    BUNDLES_PROPOSAL,
    Proposal,
    ProposalFolder,
    SignedProposal,
)
from fedtally.deploy.services.offer_messages import FILES, Offer, Standing, add_offer, standing_in
from fedtally.server.federation.grid import StreamingGrid

# The most that the files in one message take, unless one file alone takes more.
_MESSAGE_BYTES: Final = 2**26
_SECONDS_TO_ANSWER: Final = 60
# The slowest line that files get time to cross.
_BYTES_A_SECOND: Final = 100_000


def offer_proposal(grid: Grid, coordinator: Path, nodes: Mapping[str, int]) -> dict[str, Standing]:
    """Send these members what they lack of the proposal, and return the standing of each."""
    folder = ProposalFolder(coordinator / BUNDLES_PROPOSAL)
    signed = folder.read()
    standings = _ask(grid, nodes, Offer(signed=signed), b"")
    if signed:
        _send_files(grid, nodes, folder, signed, standings)
    return standings


def notes_on(standing: Standing, study: Study) -> Iterator[str]:
    """Yield what `status` says of a member that is behind, or has not accepted."""
    needed = protocol_for(study.agreed)
    if standing.build != this_build():
        place = "Behind" if standing.build.release < this_build().release else "Not in step"
        yield f"{place}: it runs {standing.build}, with protocol {standing.latest_protocol}."
    if not standing.oldest_protocol <= needed <= standing.latest_protocol:
        yield f"It can't take part, since this study needs protocol {needed}."
    if standing.latest_protocol == FIRST_PROTOCOL:
        yield "It signs nothing and gets no proposal until it runs `fedtally upgrade` on its kit."
    elif standing.refusal == "unreadable":
        yield "It can't read the proposal. Its log says why."
    elif standing.refusal:
        yield "It could not store the proposal. Its log says why."
    elif standing.missing:
        yield "Not all of the proposal has reached it, so ask again."
    elif standing.is_waiting:
        yield "It has the proposal, and has not accepted it."


def _send_files(
    grid: Grid,
    nodes: Mapping[str, int],
    folder: ProposalFolder,
    signed: SignedProposal,
    standings: dict[str, Standing],
) -> None:
    """Send each file once, in one copy for the members that lack the same, and update standings."""
    files = signed.proposal.files
    lacking: dict[tuple[int, ...], list[str]] = {}
    for name, standing in standings.items():
        missing = tuple(sorted({index for index in standing.missing if index < len(files)}))
        lacking.setdefault(missing, []).append(name)
    for missing, names in lacking.items():
        for batch in _batches(signed.proposal, missing):
            content = b"".join(folder.content(files[index]) for index in batch)
            offer = Offer(signed=signed, files=batch)
            answered = _ask(grid, {name: nodes[name] for name in names}, offer, content)
            standings |= answered
            names = [name for name, standing in answered.items() if standing.missing]


def _batches(proposal: Proposal, indices: Sequence[int]) -> Iterator[tuple[int, ...]]:
    batch: list[int] = []
    size = 0
    for index in indices:
        if batch and size + proposal.files[index].size > _MESSAGE_BYTES:
            yield tuple(batch)
            batch, size = [], 0
        batch.append(index)
        size += proposal.files[index].size
    if batch:
        yield tuple(batch)


def _ask(grid: Grid, nodes: Mapping[str, int], offer: Offer, files: bytes) -> dict[str, Standing]:
    content = pack(NameQuery(), to_record({FILES: np.frombuffer(files, np.uint8)}))
    add_offer(content, offer)
    timeout = _SECONDS_TO_ANSWER + len(files) / _BYTES_A_SECOND
    content[TERMS] = ConfigRecord({"deadline": timeout})
    messages = {
        name: Message(content, node, NameQuery.message_type, ttl=timeout)
        for name, node in nodes.items()
    }
    replies = StreamingGrid(grid).send_and_receive(messages.values(), timeout=timeout)
    answers = {each.metadata.reply_to_message_id: each for each in replies if each.has_content()}
    standings = {}
    for name, message in messages.items():
        if reply := answers.get(message.metadata.message_id):
            with suppress(ValueError):
                standings[name] = standing_in(reply.content)
    return standings
