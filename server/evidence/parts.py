"""The parts that the later rounds add to the evidence. A part is never changed once written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from fedtally.common.study.rules import Change
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.judgements import Judgements, Subject


class CoalitionTraining(BaseModel, frozen=True):
    """One whole FedAvg training of one coalition, by round one's recipe and weighted by size."""

    members: tuple[str, ...]
    """In the order of the evidence."""
    repeat: NonNegativeInt = 0
    """0 under the study's seed. A repeat has another start and other batches."""

    @property
    def subject(self) -> Subject:
        """What members' judgements call its final model."""
        return Subject(kind="trained", members=self.members, repeat=self.repeat)


class LeftOut(BaseModel, frozen=True):
    """A training that was chosen, and could not be finished."""

    training: CoalitionTraining
    reason: str


class PartMetadata(BaseModel, frozen=True):
    """All of a part that is not arrays."""

    format: Literal[1] = 1
    fedtally_version: str
    source_hash: str
    changes: tuple[Change, ...]
    """How the rules in force differed from round one's."""
    trainings: tuple[CoalitionTraining, ...]
    """Those that every one of their members took part in, in every round."""
    left_out: tuple[LeftOut, ...] = ()
    reused: tuple[CoalitionTraining, ...] = ()
    """Those of `trainings` whose models were copied from an earlier run."""
    fingerprints: dict[str, str] = {}
    """Of the data that gave each member's answers."""
    limits: dict[str, int] = {}
    """The most trainings that each member with a limit accepted."""


@dataclass(frozen=True)
class Part:
    """What one stretch of later rounds measured."""

    metadata: PartMetadata
    scores: Floats
    """Trainings x weightings: on the validation set, and then on each resample of it.

    It has no columns if members' holdouts judge the study.
    """
    judgements: Judgements | None = None
    """What members said of its models, by their holdouts. None without holdouts."""
    predictions: Callable[[int], Floats] | None = None
    """Reads one training's predictions for the validation set, once the part is stored."""


def coalitions_of(
    trainings: Sequence[CoalitionTraining | Subject], names: Sequence[str]
) -> Booleans:
    """Return who is in each training or subject: rows x members."""
    rows = [[name in training.members for name in names] for training in trainings]
    return np.array(rows, dtype=bool).reshape(len(trainings), len(names))
