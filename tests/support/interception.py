"""Running a study with something between the coordinator and its members."""

from flwr.app import Array

from fedtally.client import app as client
from fedtally.common.data.listing import list_sites
from fedtally.deploy.simulation.inline import run_inline
from fedtally.server.run.setup import RunOptions, open_job
from tests.support.consortium import QUICK, Run


def run_with(consortium, intercept, report_only=True, out="run", resume=False, **settings):
    """Run with `intercept(name, message, answer)` between the coordinator and each member."""

    def members(message, context):
        site = client.simulated_site(job, context)
        app = client.client_app(lambda _: site)
        return intercept(site.name, message, lambda m: app(m, context))

    out, sites = consortium.root / out, list_sites(consortium.sites)
    options = RunOptions(out, QUICK | settings, report_only, resume)
    with open_job(consortium.study, list(sites), options, sites) as job:
        run_inline(job, members)
    return Run(out)


def put(key, make):
    """Return a function that replaces a record's entry with `make(entry)`."""
    return lambda record: record.update({key: make(record[key])})


def edit(key, change):
    """Return a function that replaces a record's array with `change(numpy_array)`."""
    return put(key, lambda array: Array(change(array.numpy())))
