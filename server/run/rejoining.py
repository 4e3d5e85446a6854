"""Taking a run up again after round one, with members that may have changed since."""

from pathlib import Path

from fedtally.common.errors import InputError
from fedtally.common.protocol.fingerprints import sameness
from fedtally.common.util.wording import listing
from fedtally.server.evidence.schema import Evidence
from fedtally.server.federation.federation import Federation


def way_on(run: Path) -> str:
    """Return what to do about data that changed after it was scored."""
    return (
        "Put the old data back, or have the new data valued: start a new run in another folder "
        f"with --from {run}, which reuses the other members' work."
    )


def rejoin(federation: Federation, evidence: Evidence, run: Path, will_train: bool) -> None:
    """Give the roster what round one knew of the scored members.

    If the run `will_train`, first learn their limits, and refuse to go on with any other data.
    """
    roster = federation.roster
    metadata = evidence.metadata
    fingerprints = dict(metadata.fingerprints)
    for part in evidence.parts:
        fingerprints |= part.metadata.fingerprints  # a kit that was upgraded after round one
    if will_train:
        connected = federation.nodes()
        federation.fetch_profiles([name for name in evidence.names if name in connected])
    changed = [
        name
        for name, profile in sorted(roster.profiles.items())
        if (
            fingerprints[name] != roster.fingerprints.get(name)
            if name in fingerprints
            else metadata.profiles[name].contradicts(profile)
        )
    ]
    unknown = [
        name
        for name in changed
        if name in fingerprints
        and sameness(fingerprints[name], roster.fingerprints.get(name)) == "unknown"
    ]
    if unknown:
        raise InputError(
            f"{run}: can't resume, because {listing(unknown)} can't show that the data is as in "
            "round one. That takes the kit's records/salt.secret from then, and a later fedtally "
            f"than 0.1.0. Have those restored, or start a new run with --from {run}."
        )
    if changed:
        raise InputError(
            f"{run}: can't resume, because the data of {listing(changed)} has changed since round "
            f"one. {way_on(run)}"
        )
    roster.limits |= {n: most for n, most in evidence.limits.items() if n not in roster.profiles}
    roster.profiles |= metadata.profiles
    roster.fingerprints |= fingerprints
