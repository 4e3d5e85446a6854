import pytest

from fedtally.common.data.listing import list_sites
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.deploy.simulation.inline import inline_grid
from fedtally.server.app import connect
from fedtally.server.federation.federation import Federation

# With one batch an epoch, the order of examples can't matter, so plain torch can follow along.
RECIPE = {
    "training.batch-size": 1000,
    "training.local-epochs": 2,
    "training.learning-rate": 0.05,
    "training.momentum": 0.5,
}


@pytest.fixture
def coordinator(consortium):
    """Connected to the consortium's members, in this process."""
    sites = list_sites(consortium.sites)
    job = Job(
        study=Study.load(consortium.study, RECIPE),
        members=tuple(sites),
        out=consortium.root / "run",
        report_only=True,
        sites=sites,
        turns=len(sites),
    )
    return connect(Federation(inline_grid(job), job), job)
