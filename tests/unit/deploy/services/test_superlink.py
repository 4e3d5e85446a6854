"""The coordinator's client of its SuperLink, against a stand-in for Flower's Control API."""

from types import SimpleNamespace as Stub
from unittest.mock import Mock

import httpx
import pytest
from flwr.proto import control_pb2
from flwr.proto.node_pb2 import NodeInfo

from fedtally.common.errors import RunError
from fedtally.deploy.bundle.keys import as_pem, create_member_key
from fedtally.deploy.flower_compat import control_api
from fedtally.deploy.services.superlink import SuperLink


@pytest.fixture
def control(monkeypatch):
    client = Mock(spec=control_api.ControlHttpClient)
    monkeypatch.setattr(control_api.ControlHttpClient, "from_server_address", lambda *_: client)
    return client


@pytest.fixture
def superlink(tmp_path, control):
    (tmp_path / "public").mkdir()
    (tmp_path / "public/ca.crt").touch()
    return SuperLink(tmp_path)


def requests_to(method):
    return [call.args[0] for call in method.call_args_list]


def test_the_nodes_follow_the_registry(tmp_path, superlink, control):
    names = ("kept", "revoked", "revoked earlier", "listed again", "new")
    keys = {name: create_member_key(tmp_path / name) for name in names}
    statuses = ("online", "offline", "unregistered", "unregistered")
    control.ListNodes.return_value = control_pb2.ListNodesResponse(
        nodes_info=[
            NodeInfo(node_id=index, name=name, public_key=as_pem(keys[name]), status=status)
            for index, (name, status) in enumerate(zip(names, statuses, strict=False))
        ]
    )
    members = {name: keys[name] for name in ("kept", "listed again", "new")} | {"no key": None}
    superlink.sync_nodes(Stub(members=members))
    assert [request.node_id for request in requests_to(control.UnregisterNode)] == [1]
    [registered] = requests_to(control.RegisterNode)
    assert (registered.name, registered.public_key) == ("new", as_pem(keys["new"]))


def test_a_new_run_stops_only_its_own_apps_unfinished_runs(superlink, control):
    def run(app, status):
        return Stub(fab_id=f"fedtally/{app}", status=Stub(status=status))

    control.ListRuns.return_value.run_dict = {
        1: run("study", "finished"),
        2: run("study", "running"),
        3: run("status", "running"),
    }
    control.StartRun.side_effect = httpx.ConnectError("it has stopped")
    with (
        pytest.raises(RunError, match="The SuperLink is not answering"),
        superlink.grid("study", 0),
    ):
        pass
    assert [request.run_id for request in requests_to(control.StopRun)] == [2]
