"""What a runtime hands to the two apps. Flower's run config carries only its path."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from pydantic import BaseModel

from fedtally.common.files import write_atomically
from fedtally.common.study import Study

JOB_KEY: Final = "job"


class Job(BaseModel, frozen=True):
    study: Study
    members: tuple[str, ...]
    """In a simulation, in the order of Flower's partition ids."""
    out: Path
    report_only: bool
    sites: dict[str, Path] = {}
    """Simulated members' data. Empty in a deployment."""
    turns: int = 1
    """How many simulated members queue for one worker, each with its own deadline."""

    @classmethod
    def read(cls, path: Path) -> "Job":
        return cls.model_validate_json(path.read_bytes())

    def write(self, folder: Path) -> dict[str, str]:
        """Save the job in `folder`, and return the run config that points to it."""
        path = folder / "job.json"
        write_atomically(path, self.model_dump_json())
        return {JOB_KEY: str(path)}

    @contextmanager
    def run_config(self) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:
            yield self.write(Path(scratch))
