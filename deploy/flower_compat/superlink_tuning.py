"""Patches that make each call to the SuperLink cheaper. A model is dozens of calls for each member.

Flower internals: `_get_middleware` in `superlink.main`, and which paths each middleware acts on;
`SQLITE_PRAGMAS` in `sql_mixin`; `store_traffic` and `_cleanup_expired_task_tokens` of
`SqlLinkState`.
"""

import math
import time
from typing import Final

from flwr.server.superlink.linkstate.sql_linkstate import SqlLinkState
from flwr.supercore import sql_mixin
from flwr.superlink import main
from flwr.superlink.routers.control import middlewares as control
from flwr.superlink.routers.fleet.middlewares import FleetEventLogMiddleware
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

_BUSY_PATHS: Final = ("/v1/fleet/", "/v1/runtime/")
# These only pass such calls on: they act on the Control API, or write a log that we leave off.
_IDLE_MIDDLEWARE: Final[tuple[object, ...]] = (
    control.ControlSensitiveResponseMiddleware,
    control.ControlAuthenticationMiddleware,
    control.ControlLicenseMiddleware,
    control.ControlEventLogMiddleware,
    FleetEventLogMiddleware,
)
# Pages that suit blobs, and no writing of zeros over a deleted model. A page's size comes first.
_BLOB_PRAGMAS: Final = (("page_size", "65536"), ("secure_delete", "FAST"))
_SECONDS_BETWEEN_SWEEPS: Final = 1

_flowers_middleware = main._get_middleware
_flowers_sweep = SqlLinkState._cleanup_expired_task_tokens


def install() -> None:
    """Apply the patches, before the SuperLink opens its database."""
    vars(main)["_get_middleware"] = lean_middleware
    vars(sql_mixin)["SQLITE_PRAGMAS"] = _BLOB_PRAGMAS + vars(sql_mixin)["SQLITE_PRAGMAS"]
    # Each of these would take the database's one write lock in every call, even in a download.
    SqlLinkState.store_traffic = _count_no_traffic  # type: ignore[method-assign]
    SqlLinkState._cleanup_expired_task_tokens = sweep_if_due  # type: ignore[method-assign,assignment]


def lean_middleware() -> list[Middleware]:
    """Return Flower's middleware, of which members' and the ServerApp's calls skip the idle."""
    return [
        Middleware(_SkippedOnBusyPaths, layer) if layer.cls in _IDLE_MIDDLEWARE else layer
        for layer in _flowers_middleware()
    ]


class _SkippedOnBusyPaths:
    def __init__(self, app: ASGIApp, layer: Middleware) -> None:
        self._without = app
        self._with = layer.cls(app, *layer.args, **layer.kwargs)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_busy = scope.get("path", "").startswith(_BUSY_PATHS)
        await (self._without if is_busy else self._with)(scope, receive, send)


def sweep_if_due(self: SqlLinkState) -> None:
    """End the tasks whose heartbeat has stopped, unless that has just been done."""
    now = time.monotonic()
    if now - vars(self).get("swept_at", -math.inf) >= _SECONDS_BETWEEN_SWEEPS:
        vars(self)["swept_at"] = now
        _flowers_sweep(self)


def _count_no_traffic(self: SqlLinkState, run_id: int, *, bytes_sent: int, bytes_recv: int) -> None:
    """Leave out a run's total of bytes, which only `flwr list` shows."""
