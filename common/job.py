"""What a runtime hands to the two apps. Flower's run config carries only a path to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

from pydantic import BaseModel, InstanceOf

from fedtally.common.datasets.examples import Held
from fedtally.common.files import write_atomically
from fedtally.common.study import Study

_KEY: Final = "job"


class Job(BaseModel, frozen=True):
    study: Study
    members: tuple[str, ...]
    """In a simulation, in the order of Flower's partition ids."""
    out: Path
    report_only: bool
    sites: dict[str, Path | InstanceOf[Held]] = {}
    """Simulated members' data. Empty in a deployment."""
    turns: int = 1
    """How many simulated members queue for one worker, each with its own deadline."""

    @classmethod
    def of(cls, run_config: Mapping[str, object]) -> "Job":
        return cls.model_validate_json(Path(str(run_config[_KEY])).read_bytes())

    def write(self, folder: Path) -> dict[str, str]:
        """Save the job in `folder`, and return the run config that points to it."""
        path = folder / "job.json"
        write_atomically(path, self.model_dump_json())
        return {_KEY: str(path)}
