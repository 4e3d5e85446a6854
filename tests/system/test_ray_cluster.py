"""Simulating on a Ray cluster that the user started."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

import fedtally
from fedtally.deploy.processes import LOOPBACK, new_home, process_group
from fedtally.deploy.simulation.pool import Node, Pool
from tests.support.consortium import QUICK, Run, blobs, read_csv
from tests.support.machine import wait_for

# On a node, a member signs in and waits for the other node. After one later round, it fails.
TASK = """\
import json, os, time
from pathlib import Path
from torch import nn

ROOT = Path(__file__).parent.parent

class Net(nn.Sequential):
    def forward(self, x):
        if self.training and (node := os.environ.get("NODE")):
            seen = {"pid": os.getpid(), "quiet": os.environ.get("FLWR_DISABLE_UPDATE_CHECK")}
            (ROOT / f"{node}.node").write_text(json.dumps(seen))
            while len(list(ROOT.glob("*.node"))) < 2:
                time.sleep(0.1)
            if (ROOT / "run/history.csv").exists():
                raise ValueError
        return super().forward(x)

def net():
    return Net(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
"""

# `ray start` adds a second node only with the setting that takes Ray off loopback.
CLUSTER = """\
import os, signal
from ray.cluster_utils import Cluster

cluster = Cluster()
for os.environ["NODE"] in ("head", "other"):
    cluster.add_node(num_cpus=1, include_dashboard=False, dashboard_agent_listen_port=0)
print(cluster.address, flush=True)
signal.pause()
"""


@pytest.fixture
def cluster():
    """The address of a head and one more node, with a CPU each."""
    # Only fedtally can then set this for the workers, which never check for updates anyway.
    with (
        process_group(new_home(), variables={"FLWR_DISABLE_UPDATE_CHECK": ""}) as processes,
        processes.start(sys.executable, "-c", CLUSTER, capture=True).stdout as said,
    ):
        address = said.readline().decode().strip()
        assert address.startswith(LOOPBACK)
        yield address


@pytest.mark.slow
def test_members_run_on_both_nodes_as_they_do_inline(consortium, cluster, monkeypatch):
    consortium.write_task(TASK)
    result = consortium.attempt("--ray-address", cluster, runtime="flower")
    # The one run is made to fail late, so that it also shows how the engine passes a cause on.
    assert result.exit_code == 1, result.output
    assert "0 of 3 members are answering" in result.output

    run, inline = Run(consortium.root / "run"), consortium.run(out="inline")
    assert run.shares == inline.shares
    assert read_csv(run.path / "history.csv") == read_csv(inline.path / "history.csv")[:1]
    assert len(list(run.path.glob("members/*/receipt.json"))) == 3
    assert json.loads((run.path / "logs/job.json").read_text())["turns"] == 2
    seen = {path.stem: json.loads(path.read_text()) for path in consortium.root.glob("*.node")}
    assert {node: own["quiet"] for node, own in seen.items()} == {"head": "1", "other": "1"}
    wait_for(lambda: not any(Path(f"/proc/{own['pid']}").exists() for own in seen.values()), 60)

    # Both nodes still answer. This path leads to the site only from our own working folder.
    monkeypatch.chdir(consortium.sites)
    sites = {"ash": "/proc/self/cwd/ash.npz", "beech": "beech.npz"}
    options = {"study": consortium.study, "settings": QUICK, "out": consortium.root / "again"}
    with pytest.raises(fedtally.InputError) as refusal:
        fedtally.simulate(sites, ray_address=cluster, **options)
    assert [f"can't read {sites['ash']}." in fault for fault in refusal.value.faults] == [True] * 2
    assert fedtally.simulate(sites, report_only=True, **options).members[0].status == "scored"


@pytest.mark.parametrize(
    ("address", "runtime", "message"),
    [
        ("127.0.0.1:{port}", "flower", "nothing answers there"),
        ("127.0.0.1:{port}", "inline", "--runtime inline uses no cluster"),
        ("ray://127.0.0.1:{port}", "flower", "write the HOST:PORT"),
        ("127.0.0.1:70000", "flower", "write the HOST:PORT"),
        ("", "flower", "write the HOST:PORT"),
    ],
)
def test_an_address_of_no_use_is_refused_before_any_work(consortium, address, runtime, message):
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        address = address.format(port=deaf.getsockname()[1])
        result = consortium.attempt("--ray-address", address, runtime=runtime)
    assert result.exit_code == 2
    assert message in " ".join(result.output.split())
    assert not (consortium.root / "run").exists()


def test_what_is_only_in_memory_is_not_sent_to_a_cluster(consortium):
    held, file = tuple(blobs(30, 0).values()), consortium.sites / "ash.npz"
    for site, options in ((held, {"study": consortium.study}), (file, {"validation": held})):
        with pytest.raises(fedtally.InputError, match="a path for each site"):
            fedtally.simulate({"ash": site}, ray_address="", **options)


@pytest.mark.parametrize(
    ("nodes", "members", "threads", "expected"),
    [
        # Workers, the CPUs and GPUs of each, and turns
        ([(4, 0), (4, 0)], 20, 1, (8, 1, 0, 3)),
        ([(2, 0), (4, 0)], 3, 3, (1, 4, 0, 3)),  # a member can't span nodes
        ([(64, 0), (64, 0)], 4, 1, (4, 32, 0, 1)),  # no idle workers
        ([(64, 0), (64, 0)], 100, 1, (12, 10, 0, 9)),  # no more than this machine can feed
        ([(8, 0), (6, 2), (2, 1)], 8, 1, (8, 1, 0.3333, 1)),
        ([(10, 1)], 10, 1, (10, 1, 0.0999, 1)),
        ([(8, 0), (1, 1)], 4, 2, (4, 2, 0, 1)),  # the GPU's node is too small
    ],
)
def test_the_pool_follows_the_cluster(monkeypatch, nodes, members, threads, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    pool = Pool.fitted([Node(str(n), *size) for n, size in enumerate(nodes)], members, threads)
    assert (pool.workers, pool.cpus_each, pool.gpus_each, pool.turns(members)) == expected


@pytest.mark.parametrize("nodes", [[], [Node("small", 1, 0)]])
def test_no_pool_fits_nodes_with_too_few_cpus(nodes):
    assert Pool.fitted(nodes, members=3, threads=2) is None
