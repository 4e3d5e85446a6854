"""What each member is asked to train in one exchange."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedtally.common.protocol.many_models import FIRST_STACKED_ROUND
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.protocol.requests import Train, TrainMany
from fedtally.common.util.arrays import Arrays
from fedtally.server.federation.fedavg import Coalition


@dataclass
class Assignment:
    """One model for a member to train, for all its coalitions with these weights and recipe."""

    model: Arrays
    recipe: Train
    may_stack: bool = True
    coalitions: list[int] = field(default_factory=list)
    """Their indices in the exchange."""


@dataclass(frozen=True)
class Workload:
    """One member's assignments, in an order that says nothing of their coalitions."""

    assignments: list[Assignment]

    @property
    def request(self) -> TrainMany:
        """The request for all of them."""
        return TrainMany(
            recipes=tuple(each.recipe for each in self.assignments),
            may_stack=tuple(each.may_stack for each in self.assignments),
        )

    @property
    def main(self) -> Assignment | None:
        """The assignment that it must not miss: that of its first coalition that can't stack."""
        unstacked = (each for each in self.assignments if not each.may_stack)
        return min(unstacked, key=lambda each: each.coalitions[0], default=None)

    @property
    def has_extra_models(self) -> bool:
        """Whether it has any model but its main one."""
        return len(self.assignments) > 1 or self.main is None


def workloads_of(coalitions: Sequence[Coalition], usual_recipe: Train) -> dict[str, Workload]:
    """Return each member's workload. `usual_recipe` is for coalitions without their own."""
    by_member: dict[str, dict[tuple[str, str, bool], Assignment]] = defaultdict(dict)
    needs_hashes = len(coalitions) > 1
    for index, coalition in enumerate(coalitions):
        recipe = coalition.recipe or usual_recipe
        digest = hash_of_arrays(coalition.model) if needs_hashes else ""
        # Sharing an unstacked model's training would make the last bits depend on keeping pace.
        is_stacked = coalition.may_stack and recipe.round >= FIRST_STACKED_ROUND
        key = (digest, recipe.model_dump_json(), is_stacked)
        for name in coalition.weights:
            assignment = by_member[name].setdefault(key, Assignment(coalition.model, recipe))
            assignment.may_stack &= coalition.may_stack
            assignment.coalitions.append(index)
    # By hash, which a member can work out for itself.
    return {
        name: Workload([assignments[key] for key in sorted(assignments)])
        for name, assignments in by_member.items()
    }
