"""`verify`'s options that pin keys, and what it says of who signed."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fedtally.common.errors import InputError, suggest
from fedtally.common.util.names import member_names
from fedtally.common.util.signing import PublicKey, key_fingerprint
from fedtally.deploy.bundle.keys import read_public_key
from fedtally.deploy.bundle.records import Kit, Registry
from fedtally.server.verify.trust import Pin, RunKeys


def pin_in(path: Path) -> Pin:
    """Return the keys in a deployment's folder, a bundle or a kit, or in the JSON file of one."""
    record = _record_in(path)
    if not record.coordinator_keys:
        raise InputError(
            f"--keys {path}: this is from before signatures, and has no key of the coordinator's. "
            "A bundle gets one by `fedtally upgrade`, and a kit by accepting a proposal."
        )
    if isinstance(record, Kit):
        return Pin(str(path), record.coordinator_keys)
    return Pin(str(path), record.coordinator_keys, record.all_keys, lists_all_members=True)


def _record_in(path: Path) -> Kit | Registry:
    for name in ("", Kit.file, Registry.file, f"coordinator/{Registry.file}"):
        for kind in (Kit, Registry):
            with suppress(InputError):
                return kind.read_file(path / name)
    raise InputError(
        f"--keys {path}: name a kit or the folder that `deploy` wrote, or an undamaged kit.json or "
        "registry.json. A member's own key goes in --key NAME=FILE."
    )


def member_pins(assignments: Sequence[str], members: Collection[str]) -> list[Pin]:
    """Return a pin for each member that `NAME=FILE` words give one or more keys."""
    files: dict[str, list[Path]] = {}
    for assignment in assignments:
        written, _, path = assignment.rpartition("=")
        if not written.strip():
            raise InputError(f"--key {assignment}: write NAME=FILE, as in North=member.key.pub.")
        [name] = member_names([written], "--key")
        if name not in members:
            raise InputError(f"--key: the run has no member {name!r}.{suggest(name, members)}")
        files.setdefault(name, []).append(Path(path.strip()).expanduser())
    return [
        Pin(" or ".join(map(str, paths)), members={name: list(map(read_public_key, paths))})
        for name, paths in files.items()
    ]


def describe_signers(signers: RunKeys, pins: Sequence[Pin]) -> Iterator[str]:
    """Yield a line for each key that was trusted, with whose word it was taken on."""
    if not signers.coordinator:
        yield "Nothing is signed, as in a simulation or a run by fedtally 0.1.0."
        return
    parties = [("The coordinator", signers.coordinator, [p for p in pins if p.coordinator])]
    parties += [
        (name, member.keys, [pin for pin in pins if name in pin.members])
        for name, member in signers.members.items()
        if member.keys
    ]
    yield "Every signature is valid. These keys were trusted:"
    for party, keys, vouching in parties:
        yield from (_line(party, key, vouching) for key in keys)
    if not all(vouching for _, _, vouching in parties):
        pinning = "--keys and --key pin them" if signers.members else "--keys KIT pins it"
        yield f"A forger could name keys of its own, so compare each with its owner's. {pinning}."
    for name, member in signers.members.items():
        if member.unsigned:
            which = "some of its answers" if member.keys else "its answers"
            yield f"{name} did not sign {which}, so only its receipt can vouch for them."


def _line(party: str, key: PublicKey, vouching: Sequence[Pin]) -> str:
    sources = " and ".join(pin.source for pin in vouching)
    trust = f"pinned by {sources}" if sources else "not pinned"
    return f"  {key_fingerprint(key)}  {party} ({trust})"
