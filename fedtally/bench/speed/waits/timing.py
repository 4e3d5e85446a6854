"""Running a `fedtally` program, and measuring what it costs."""

import os
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from fedtally.common.errors import RunError

THIS_PROGRAM: Final = Path(sysconfig.get_path("scripts")) / "fedtally"

_LINES_OF_A_FAILURE: Final = 10


@dataclass(frozen=True)
class Cost:
    """What one command took, with the processes that it waited for."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    """Of its largest process."""


@dataclass(frozen=True)
class Measurement:
    """One figure of ours, beside its peer's. Its fields are columns of waits.csv."""

    what: str
    unit: str
    ours: float
    peer: str = ""
    """What ours is held against, such as another release. Empty if there is nothing."""
    peers: float | None = None

    @property
    def ratio(self) -> float | None:
        """Ours over the peer's."""
        return self.ours / self.peers if self.peers else None


@dataclass(frozen=True)
class Setup:
    """What a wait is measured with. A size that is None is left to the wait."""

    folder: Path
    """An empty folder, which is removed afterwards."""
    other_program: Path | None
    """The `fedtally` of another release, which `--beside` names."""
    model: str | None
    members: int | None
    examples: int | None
    validation: int | None
    assignments: tuple[str, ...]
    """Each `--set`'s KEY=VALUE."""

    def programs(self) -> Iterator[tuple[Path, Path]]:
        """Yield this release's program and then any other's, each with a new folder to work in."""
        for name, program in {"ours": THIS_PROGRAM, "other": self.other_program}.items():
            if program:
                (self.folder / name).mkdir()
                yield program, self.folder / name

    def set_options(self) -> list[str]:
        """Return the assignments as a command's arguments."""
        return [f"--set={assignment}" for assignment in self.assignments]

    def beside_other(self, what: str, unit: str, figures: Mapping[Path, float]) -> Measurement:
        """Return one figure for each of `programs` as a measurement."""
        if self.other_program is None:
            return Measurement(what, unit, figures[THIS_PROGRAM])
        other = figures[self.other_program]
        return Measurement(what, unit, figures[THIS_PROGRAM], "the other release", other)


def run_timed(program: Path, *words: str | Path, cwd: Path) -> Cost:
    """Run a command to its end, and return its cost. Its output is shown only if it fails."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        started = time.perf_counter()
        with subprocess.Popen(
            [program, *words], cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        if status:
            output.seek(0)
            last_lines = "".join(output.readlines()[-_LINES_OF_A_FAILURE:])
            raise RunError(f"`{program} {words[0]}` failed:\n{last_lines}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
