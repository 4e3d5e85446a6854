"""The SuperLink skips only what does nothing for a call, and still checks who is calling."""

from types import SimpleNamespace as Stub

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.superlink import main
from flwr.superlink.routers.control.middlewares import ControlAuthenticationMiddleware
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from starlette.testclient import TestClient

from fedtally.deploy.flower_compat import superlink_tuning


@pytest.fixture
def superlink(monkeypatch):
    """`post` returns a call's status. `authenticated` has the paths that the Control API's saw."""
    authenticated = []
    dispatch = ControlAuthenticationMiddleware.dispatch

    async def noting(self, request, call_next):
        authenticated.append(request.url.path)
        return await dispatch(self, request, call_next)

    monkeypatch.setattr(ControlAuthenticationMiddleware, "dispatch", noting)
    monkeypatch.setattr(main, "_get_middleware", superlink_tuning.lean_middleware)
    app = main.create_app()
    client = TestClient(app)

    def post(path, message, key=None):
        headers = {"content-type": PROTOBUF_MEDIA_TYPE}
        request = client.build_request(
            "POST", path, content=message.SerializeToString(), headers=headers
        )
        if key:
            signer = NodeAuthHttpInterceptor(key, key.public_key())
            signer.intercept(Stub(request=request), lambda _: None)
        return client.send(request).status_code

    return Stub(post=post, authenticated=authenticated, state=app.state.linkstate_factory.state())


def test_a_call_needs_its_own_nodes_key_or_a_tasks_token(superlink):
    own, other = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    public_key = NodeAuthHttpInterceptor(own, own.public_key())._public_key_bytes
    node_id = superlink.state.create_node("owner", "owner", public_key, 30)
    pull = PullMessagesRequest(node={"node_id": node_id})
    statuses = [superlink.post("/v1/fleet/pull-messages", pull, key) for key in (own, other, None)]
    assert statuses == [200, 401, 401]
    assert superlink.post("/v1/runtime/pull-messages", PullAppMessagesRequest()) == 401
    assert superlink.authenticated == []


def test_a_control_call_passes_its_own_middleware(superlink):
    assert superlink.post("/v1/control/list-nodes", ListNodesRequest()) == 200
    assert superlink.authenticated == ["/v1/control/list-nodes"]


def test_dead_tasks_are_looked_for_once_a_second(monkeypatch):
    clock, state, sweeps = Stub(now=0), Stub(), []
    monkeypatch.setattr(superlink_tuning, "time", Stub(monotonic=lambda: clock.now))
    monkeypatch.setattr(superlink_tuning, "_flowers_sweep", lambda _: sweeps.append(clock.now))
    for clock.now in (0, 0.5, 1, 1.5, 5):
        superlink_tuning.sweep_if_due(state)
    assert sweeps == [0, 1, 5]
