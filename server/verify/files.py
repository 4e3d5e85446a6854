"""Checking a run's files against their checksums."""

from fedtally.common.util.files import hash_of_file
from fedtally.server.run.checksums import CHECKSUMS, read_checksums
from fedtally.server.run.folder import RunFolder


def changed_files(folder: RunFolder, only: tuple[str, ...] = ("",)) -> list[str]:
    """Describe each result that was changed, added or lost, if its name starts with any `only`."""
    checksums = read_checksums(folder.path)
    if not checksums:
        return [f"{CHECKSUMS}: it is missing or empty."]
    present = folder.results()
    faults = []
    for name in sorted(name for name in {*checksums, *present} if name.startswith(only)):
        if name not in present:
            faults.append(f"{name}: it is missing, and {CHECKSUMS} lists it.")
        elif name not in checksums:
            faults.append(f"{name}: it was added, or its line was taken out of {CHECKSUMS}.")
        elif hash_of_file(folder.path / name) != checksums[name]:
            faults.append(f"{name}: it was changed, or its line in {CHECKSUMS} was.")
    return faults
