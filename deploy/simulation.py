"""Simulating a study on one machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from fedtally.deploy.engine import run_on_engine
from fedtally.deploy.inline import run_inline
from fedtally.deploy.jobs import RunOptions, opened_job

Runtime = Literal["flower", "inline"]


def simulate(study: Path, sites: Mapping[str, Path], runtime: Runtime, options: RunOptions) -> None:
    with opened_job(study, list(sites), options, sites) as job:
        (run_inline if runtime == "inline" else run_on_engine)(job)
