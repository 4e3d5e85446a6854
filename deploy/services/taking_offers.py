"""A member's side of a proposal: keeping it in the kit's records, where nothing of it runs."""

from pathlib import Path

from flwr.app import Context, Message, RecordDict

from fedtally.client.mods import Handler, Mod
from fedtally.common.protocol.messages import arrays_of
from fedtally.common.protocol.requests import NameQuery
from fedtally.common.protocol.versions import PROTOCOLS
from fedtally.common.util.build import this_build
from fedtally.common.util.progress import log
from fedtally.deploy.bundle.proposal import KITS_PROPOSAL, Proposal, ProposalFolder
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.services.offer_messages import FILES, OFFER, Standing, add_standing, offer_in


def taking_offers(folder: Path, kit: Kit) -> Mod:
    """Return a mod that stores what the coordinator proposes, and says where the member stands."""
    build = this_build()  # now: an upgrade may replace the files under a running member
    standing = Standing(
        oldest_protocol=PROTOCOLS[0],
        latest_protocol=PROTOCOLS[-1],
        version=build.fedtally_version,
        source_hash=build.source_hash,
    )

    def take_offer(message: Message, context: Context, handler: Handler) -> Message:
        reply = handler(message, context)
        is_query = message.metadata.message_type == NameQuery.message_type
        if is_query and OFFER in message.content and reply.has_content():
            progress: dict[str, object]
            try:
                progress = _store(folder, kit, message.content)
            except (LookupError, ValueError) as error:
                log.warning("The coordinator's proposal was refused: %.1000a", str(error))
                progress = {"refusal": "unreadable"}
            except OSError as error:
                log.warning("The coordinator's proposal could not be stored: %s", error)
                progress = {"refusal": "not stored"}
            add_standing(reply.content, standing.model_copy(update=progress))
        return reply

    return take_offer


def _store(folder: Path, kit: Kit, content: RecordDict) -> dict[str, object]:
    """Keep an offer's proposal and files in the kit's records, and return how far that has got."""
    stored = ProposalFolder(folder / KITS_PROPOSAL)
    offer = offer_in(content)
    if offer.signed is None or _is_taken_up(offer.signed.proposal, kit):
        stored.delete()
        return {}
    proposal = offer.signed.proposal
    stored.begin(offer.signed)
    stored.add_from(folder, proposal)
    remaining = memoryview(arrays_of(content)[FILES].tobytes())
    for file in (proposal.files[index] for index in offer.files):
        stored.add(file, bytes(remaining[: file.size]))
        remaining = remaining[file.size :]
    missing = tuple(stored.missing(proposal))
    if not missing:
        log.warning(
            "The coordinator proposes a change, %s. Nothing of it runs until you accept it. "
            "`sh accept.sh` in the kit shows it.",
            offer.signed.id,
        )
    return {"is_waiting": True, "missing": missing}


def _is_taken_up(proposal: Proposal, kit: Kit) -> bool:
    knows_keys = set(proposal.coordinator_keys) <= set(kit.coordinator_keys)
    return knows_keys and (proposal.study_hash, proposal.build) == (kit.study_hash, this_build())
