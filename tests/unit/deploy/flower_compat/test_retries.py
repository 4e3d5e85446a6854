"""Which failures a call to the SuperLink outlasts, and that the time-outs fit one another."""

import re
import ssl
import threading
from unittest.mock import Mock

import httpx
import pytest

from fedtally.common.limits import MAX_MEMBERS
from fedtally.deploy.flower_compat import heartbeat
from fedtally.deploy.flower_compat.retries import retry_invoker
from fedtally.deploy.flower_compat.timeouts import DATABASE_SECONDS, TRANSFER_SECONDS
from tests.support.consortium import REPOSITORY

NGINX = (REPOSITORY / "deploy/nginx.conf").read_text()


def status(code):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(code))


def caused_by(cause):
    error = httpx.ConnectError(str(cause))
    error.__cause__ = cause
    return error


def tries_after(error):
    invoker, call = retry_invoker(None), Mock(side_effect=[error, error, "done"])
    invoker.wait_function = lambda _: None
    try:
        invoker.invoke(call)
    except httpx.HTTPError:
        return "gave up"
    return call.call_count


@pytest.mark.parametrize(
    "error",
    [
        caused_by(ssl.SSLEOFError("[SSL: UNEXPECTED_EOF_WHILE_READING] (_ssl.c:992)")),
        httpx.ConnectTimeout("_ssl.c:975: The handshake operation timed out"),
        httpx.ReadError("[SSL: DECRYPTION_FAILED_OR_BAD_RECORD_MAC]"),
        httpx.ProxyError("503 Service Unavailable"),
        status(500),
        status(504),
    ],
)
def test_a_failure_that_may_pass_is_tried_again(error):
    assert tries_after(error) == 3


@pytest.mark.parametrize(
    "error", [caused_by(ssl.SSLCertVerificationError("expired")), status(401), status(403)]
)
def test_a_wrong_certificate_or_a_refusal_is_not(error):
    assert tries_after(error) == "gave up"


def test_a_heartbeat_outlasts_an_error(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.001)
    beats = threading.Semaphore(0)

    def beat():
        beats.release()
        raise status(500)

    sender = heartbeat.Heartbeat(beat)
    sender.start()
    assert all(beats.acquire(timeout=60) for _ in range(3))
    sender.stop()
    assert not sender.is_running


def test_each_part_waits_longer_than_the_one_behind_it():
    waits = dict(re.findall(r"(\w+)_timeout (\d+)s;", NGINX))
    for name in ("client_body", "send", "proxy_send", "proxy_read"):
        assert DATABASE_SECONDS < int(waits[name]) < TRANSFER_SECONDS


@pytest.mark.parametrize("setting", ["worker_connections", "worker_rlimit_nofile"])
def test_nginx_has_room_for_three_calls_of_every_member_on_both_sides(setting):
    assert int(re.search(rf"{setting} (\d+);", NGINX)[1]) > MAX_MEMBERS * 3 * 2
