"""What a runtime hands to the two apps. Flower's run config carries only a path to it."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Final

from pydantic import BaseModel, Field, InstanceOf

from fedtally.common.data.examples import InMemoryData
from fedtally.common.data.overlap.schema import Overlap
from fedtally.common.study.signers import Signers
from fedtally.common.study.study import Study
from fedtally.common.util.files import write_atomically
from fedtally.common.util.names import file_stems

_KEY: Final = "job"


class Job(BaseModel, frozen=True):
    """One run of a study: its members, its folder and, in a simulation, their data."""

    study: Study
    members: tuple[str, ...]
    """In a simulation, in the order of Flower's partition ids."""
    out: Path
    report_only: bool
    sites: dict[str, Path | InstanceOf[InMemoryData]] = {}
    """Simulated members' data. Empty in a deployment."""
    overlaps: tuple[Overlap, ...] = ()
    """What comparing those with each other and with the coordinator's data found."""
    turns: int = 1
    """How many simulated members queue for one worker, each with its own deadline."""
    signers: InstanceOf[Signers] | None = Field(default=None, exclude=True)
    """A deployment's keys. Nothing in a simulation is signed."""

    @staticmethod
    def of(run_config: Mapping[str, object]) -> "Job":
        """Read the job that a run config points to."""
        return _read(str(run_config[_KEY]))

    @cached_property
    def stems(self) -> dict[str, str]:
        """Each member's name as it is used in paths."""
        return file_stems(self.members)

    def write(self, folder: Path) -> dict[str, str]:
        """Save the job in `folder`, and return the run config that points to it."""
        path = folder / "job.json"
        write_atomically(path, self.model_dump_json())
        return {_KEY: str(path)}


@lru_cache(maxsize=1)  # each of Flower's processes serves one run
def _read(path: str) -> Job:
    return Job.model_validate_json(Path(path).read_bytes())
