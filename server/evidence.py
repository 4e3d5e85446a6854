"""What round one collects. The report follows from this alone, with no member present."""

from dataclasses import dataclass

from pydantic import BaseModel

from fedtally.common.arrays import Floats
from fedtally.common.prototypes import Prototypes
from fedtally.common.requests import Profile
from fedtally.server.roster import Failure


class Minutes(BaseModel, frozen=True):
    """The part of the evidence that is not arrays."""

    profiles: dict[str, Profile]
    """The scored members, in the order of the prototypes."""
    failures: dict[str, Failure]
    teacher_accuracy: dict[str, float]
    extractor_accuracy: float
    validation_counts: tuple[int, ...]
    device: str


@dataclass(frozen=True)
class Evidence:
    minutes: Minutes
    prototypes: Prototypes
    validation_means: Floats
