"""The setting `owners`: which members belong to one organisation. See docs/money.md, "Owners"."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Final

from pydantic import PlainSerializer, PlainValidator

from fedtally.common.errors import InputError, suggest
from fedtally.common.util.names import printable_name

OWNERS: Final = "owners"
"""The setting's key. `owners.NAME` is one owner's, whatever the name holds."""

OwnerPairs = tuple[tuple[str, tuple[str, ...]], ...]
"""Each owner's name with its members' names, all sorted, so that their order changes no hash."""


def _from_table(table: object) -> OwnerPairs | None:
    """Check a table from owners to their members, and return it in a form that can be hashed."""
    if table is None:
        return None
    if not isinstance(table, Mapping):
        raise ValueError('give a table from each owner to its members, such as {chain=["a","b"]}')
    members_of: dict[str, tuple[str, ...]] = {}
    owner_of: dict[str, str] = {}
    for written, listed in table.items():
        owner = _name(written)
        if owner in members_of:
            raise ValueError(f"{owner!r} is there twice. Join the two lists")
        if isinstance(listed, Mapping):  # which is how TOML reads a bare name with a dot
            raise ValueError(f"{owner!r} holds a table: put a name that has a dot in quotes")
        if not isinstance(listed, list | tuple):
            raise ValueError(f'give {owner!r} a list of its members, such as ["a", "b"]')
        if not listed:
            raise ValueError(f"{owner!r} has no members. List some, or remove it")
        members_of[owner] = tuple(sorted(map(_name, listed)))
        for member in members_of[owner]:
            if member in owner_of:
                raise ValueError(
                    f"{member!r} is listed under {owner_of[member]!r} and again under {owner!r}. "
                    "A member has one owner, so list it once"
                )
            owner_of[member] = owner
    return tuple(sorted(members_of.items())) or None


def _name(written: object) -> str:
    if not isinstance(written, str):
        raise ValueError(f"{written} is not text. Put each name in quotes")
    if (name := printable_name(written)) is None:
        raise ValueError(f"{written!r} is not a printable name")
    return name


def as_table(owners: OwnerPairs | None) -> dict[str, list[str]] | None:
    """Return the setting as study.toml and the rules have it."""
    return {owner: list(members) for owner, members in owners} if owners else None


Owners = Annotated[OwnerPairs | None, PlainValidator(_from_table), PlainSerializer(as_table)]


def owners_of(owners: OwnerPairs | None, members: Sequence[str]) -> list[str]:
    """Return the name of each of these members' owner. One that nobody lists is its own."""
    listed = {member: owner for owner, names in owners or () for member in names}
    return [listed.get(member, member) for member in members]


def check_owners(owners: OwnerPairs | None, members: Sequence[str]) -> None:
    """Refuse owners that don't fit a run with these members."""
    listed = {member for _, names in owners or () for member in names}
    unlisted = [member for member in members if member not in listed]
    faults = []
    for owner, names in owners or ():
        faults += [
            f"owners: {owner!r} lists {name!r}, which is no member of this run."
            f"{suggest(name, unlisted, str.casefold) or ' Correct the name, or remove it.'}"
            for name in names
            if name not in members
        ]
        if owner in unlisted:
            faults.append(
                f"owners: {owner!r} is also the name of a member that no owner lists. List that "
                "member, or rename the owner."
            )
    if faults:
        raise InputError(*faults)
