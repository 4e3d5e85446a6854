"""An offer of the coordinator's proposal, and the `Standing` that a member answers it with.

Both ride on the query for a member's name, which every release answers whatever study it has.
Release 0.1.0 ignores the offer, and so sends no standing.
"""

from typing import Final, Literal

from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, Field, NonNegativeInt

from fedtally.common.limits import MAX_PROPOSAL_FILES
from fedtally.common.protocol.versions import FIRST_PROTOCOL
from fedtally.common.util.build import Build
from fedtally.deploy.bundle.proposal import Sha256, SignedProposal

OFFER: Final = "offer"
FILES: Final = "files"
"""The one array of an offer that carries files: their bytes, one after another."""
_STANDING: Final = "standing"

Refusal = Literal["unreadable", "not stored"]


class Offer(BaseModel, frozen=True):
    """The coordinator's latest proposal, if it has made one."""

    signed: SignedProposal | None
    files: tuple[NonNegativeInt, ...] = ()
    """The index of each of the proposal's files that comes with this message."""


class Standing(BaseModel, frozen=True):
    """What a member runs, and how far it is with the proposal. The defaults are release 0.1.0's."""

    oldest_protocol: int = FIRST_PROTOCOL
    latest_protocol: int = FIRST_PROTOCOL
    version: str = Field(default="0.1.0", pattern=r"^[0-9A-Za-z.+!-]{1,40}$")
    source_hash: Sha256 | None = None
    is_waiting: bool = False
    """Whether the proposal would change its kit, and so waits for its acceptance."""
    missing: tuple[NonNegativeInt, ...] = Field(default=(), max_length=MAX_PROPOSAL_FILES)
    """The index of each of the proposal's files that it has yet to get."""
    refusal: Refusal | None = None

    @property
    def build(self) -> Build:
        """The fedtally that it runs."""
        return Build(fedtally_version=self.version, source_hash=self.source_hash)


def add_offer(content: RecordDict, offer: Offer) -> None:
    """Add an offer to a query."""
    content[OFFER] = ConfigRecord({"json": offer.model_dump_json()})


def offer_in(content: RecordDict) -> Offer:
    """Return the offer in a query. Raises ValueError if it breaks any rule of proposals."""
    return Offer.model_validate_json(str(content.config_records[OFFER].get("json")))


def add_standing(content: RecordDict, standing: Standing) -> None:
    """Add a member's standing to its reply."""
    content[_STANDING] = ConfigRecord({"json": standing.model_dump_json()})


def standing_in(content: RecordDict) -> Standing:
    """Return the standing in a reply. Raises ValueError if it is malformed."""
    record = content.config_records.get(_STANDING)
    return Standing() if record is None else Standing.model_validate_json(str(record.get("json")))
