"""A simulation's worker reads a member's data once, as far as it has room."""

from collections import Counter
from functools import partial

from flwr.app import Context, RecordDict

from fedtally.client import app
from fedtally.client.kept_sites import KeptSites
from fedtally.client.site import Site
from fedtally.common.data.listing import list_sites
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study


def test_the_first_sites_that_fit_are_kept(tmp_path):
    (tmp_path / "1").mkdir()
    for name, size in {"0": 40, "1/a": 30, "1/b": 40, "2": 60, "3": 1}.items():
        (tmp_path / name).write_bytes(bytes(size))
    kept, made = KeptSites(room=100), Counter()

    def new_site(node):
        made[node] += 1
        return Site(str(node), None, "", tmp_path / str(node))

    for node in 3 * [0, 1, 2, 3]:
        assert kept.get(node, partial(new_site, node)).name == str(node)
    assert made == {0: 1, 1: 3, 2: 1, 3: 3}


def test_the_engines_app_reads_a_members_data_once(consortium, monkeypatch):
    sites = list_sites(consortium.sites)
    study, out = Study.load(consortium.study), consortium.root / "run"
    job = Job(study=study, members=tuple(sites), out=out, report_only=True, sites=sites)
    context = Context(1, 5, {"partition-id": 0}, RecordDict(), job.write(out))
    monkeypatch.setattr(app, "_kept_sites", KeptSites())
    assert app._site_on_engine(context).examples is app._site_on_engine(context).examples
