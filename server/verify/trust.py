"""Holding the keys that a run names against those that an auditor has from elsewhere."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from fedtally.common.util.signing import PublicKey, key_fingerprint
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.seal import MemberKeys, read_seal


@dataclass(frozen=True)
class RunKeys:
    """The keys that signed a run, by its own account. A run that isn't signed has none."""

    coordinator: tuple[PublicKey, ...] = ()
    members: Mapping[str, MemberKeys] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """Read them from the signatures on a run's reports."""
        latest = read_seal(folder.path)
        if latest is None:
            return cls()
        seals = filter(None, (*(read_seal(each.path) for each in folder.earlier()), latest))
        keys = dict.fromkeys(seal.signature.key for seal in seals)
        return cls(tuple(keys), latest.signed.members)


@dataclass(frozen=True)
class Pin:
    """The keys that one source, outside the run folder, vouches for."""

    source: str
    coordinator: Collection[PublicKey] | None = None
    """None if the source says nothing of the coordinator."""
    members: Mapping[str, Collection[PublicKey]] = field(default_factory=dict)
    """Every key that each member has had."""
    lists_all_members: bool = False

    def contradictions(self, signers: RunKeys, with_receipts: Collection[str]) -> Iterator[str]:
        """Describe each party that didn't sign with a key of its own, as this source has them.

        A receipt stands in for the signatures of the members `with_receipts`.
        """
        if not signers.coordinator:
            yield f"{self.source} vouches for keys, and nothing here is signed."
            return
        if self.coordinator is not None:
            yield from self._unknown("The coordinator", signers.coordinator, self.coordinator)
        for name, member in signers.members.items():
            if name in self.members:
                yield from self._unknown(name, member.keys, self.members[name])
                if member.unsigned and name not in with_receipts:
                    yield (
                        f"Not all of {name}'s answers are signed. If its kit was from fedtally "
                        "0.1.0, give its --receipt."
                    )
            elif self.lists_all_members:
                yield f"{name} is scored, and {self.source} has no such member."

    def _unknown(
        self, party: str, used: Collection[PublicKey], known: Collection[PublicKey]
    ) -> Iterator[str]:
        for key in used:
            if key not in known:
                yield (
                    f"{party} is said to have the key {key_fingerprint(key)}, which is not one "
                    f"that {self.source} gives it."
                )
