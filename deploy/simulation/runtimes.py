"""Choosing where a simulation runs: in this process, on Flower's engine or on a Ray cluster."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from fedtally.common.errors import InputError
from fedtally.deploy.simulation.cluster import Cluster
from fedtally.deploy.simulation.engine import run_on_cluster, run_on_engine
from fedtally.deploy.simulation.inline import simulate_inline
from fedtally.server.run.setup import RunOptions, open_job

Runtime = Literal["flower", "inline"]


def simulate(
    study: Path,
    sites: Mapping[str, Path],
    runtime: Runtime,
    options: RunOptions,
    ray_address: str | None = None,
) -> None:
    """Run a study with a simulated member for each site, on the chosen runtime."""
    if ray_address is None and runtime == "inline":
        simulate_inline(study, sites, options)
    elif ray_address is None:
        with open_job(study, list(sites), options, sites) as job:
            run_on_engine(job)
    elif runtime == "inline":
        raise InputError("--ray-address: --runtime inline uses no cluster. Leave out one of them.")
    else:
        cluster = Cluster(ray_address)
        with open_job(study, list(sites), options, sites, cluster.admit) as job:
            run_on_cluster(job, cluster)
