"""Finding out why a member can't connect: its address, proxy, clock, certificate and key in turn.

The verdict comes from one call that is made just as the SuperNode makes it. The other tests only
explain a failure of that call, so none of them can keep out a member that could connect.
"""

import socket
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

import httpx
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from fedtally.common.errors import InputError
from fedtally.common.util.progress import log
from fedtally.common.util.signing import as_openssh, key_fingerprint
from fedtally.deploy.bundle import keys
from fedtally.deploy.bundle.certificates import TRUST_FOLDER, trusted_authorities
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.flower_compat.fleet_api import (
    MAX_SECONDS_FAST,
    MAX_SECONDS_SLOW,
    open_fleet_api,
)

KEY_IN_USE: Final = (
    "A member is already connected with this key. If the kit was also started elsewhere, stop that "
    "one. After a crash, this passes by itself within a minute."
)

_TIMEOUT_SECONDS: Final = 15
_RETRY_SECONDS: Final = 5
_SECONDS_BETWEEN_REMINDERS: Final = 600
_GATEWAY_ERRORS: Final = (502, 503, 504)
# From OpenSSL's X509_V_ERR_ codes.
_NOT_YET_VALID: Final = 9
_EXPIRED: Final = 10
_OTHER_HOST: Final = (62, 64)


@dataclass(frozen=True)
class Check:
    """The result of one test."""

    subject: str
    passed: bool
    text: str
    """What was found and, after a failure, how to fix it."""


class _FailedError(Exception):
    """A test has found the cause. The text names it and its fix."""


def check_connection(kit_folder: Path, *, expect_key_free: bool = False) -> Iterator[Check]:
    """Yield the result of each test, up to the first that fails.

    With `expect_key_free`, this signs on and off once, to see whether the key is in use elsewhere.
    """
    diagnosis = _Diagnosis(kit_folder, expect_key_free)
    tests: dict[str, Callable[[], str]] = {
        "Address": diagnosis.address,
        "Proxy": diagnosis.proxy,
        "Clock": diagnosis.clock,
        "Certificate": diagnosis.certificate,
        "Key": diagnosis.key,
    }
    for subject, test in tests.items():
        try:
            yield Check(subject, True, test())
        except _FailedError as failure:
            yield Check(subject, False, str(failure))
            return


def wait_until_reachable(kit_folder: Path) -> None:
    """Return once the coordinator accepts this kit's calls, and meanwhile log why it doesn't."""
    last_cause, logged_at = "", 0.0
    while True:
        *_, last = check_connection(kit_folder)
        if last.passed:
            return
        # Figures are left out of the comparison, since a clock's offset changes a little.
        cause = "".join(filter(str.isalpha, last.text))
        if cause != last_cause or time.monotonic() - logged_at > _SECONDS_BETWEEN_REMINDERS:
            log.warning("Not connected. %s: %s", last.subject, last.text)
            last_cause, logged_at = cause, time.monotonic()
        time.sleep(_RETRY_SECONDS)


@dataclass(frozen=True)
class _Sighting:
    """What answers at the coordinator's address, whether or not it can be trusted."""

    certificate: x509.Certificate
    seconds_fast: float | None
    """How far this machine's clock is ahead of the answer's, if that has a date."""


class _Diagnosis:
    """The tests, which must be run in order. Each returns what it found, or raises its cause."""

    def __init__(self, folder: Path, expect_key_free: bool) -> None:
        self._address = Kit.read(folder).address
        self._proxy = _proxy_for(self._address)
        self._key_fault = ""
        try:
            self._key = keys.read_member_key(folder / "keys/member.key")
        except InputError as error:  # any key will do for the tests that come first
            self._key, self._key_fault = ec.generate_private_key(ec.SECP384R1()), str(error)
        self._is_registered = self._is_in_use = False
        self._error: Exception | None = None
        self._sighting: _Sighting | None = None
        try:
            with open_fleet_api(self._address, trusted_authorities(folder), self._key) as fleet:
                self._is_registered = fleet.is_key_registered()
                self._is_in_use = self._is_registered and expect_key_free and fleet.is_key_in_use()
        except (httpx.HTTPError, ValueError) as error:  # the latter for a page in place of Flower
            self._error = error

    def address(self) -> str:
        """Test that the coordinator's port can be reached, unless a proxy does that for us."""
        if self._proxy:
            return f"{self._address} is left to the proxy."
        if self._error:
            _require_open_port(
                self._address,
                "Check with the coordinator that it is running, and that both firewalls allow "
                "this port. If your site has a web proxy, set https_proxy.",
            )
            self._look()
            self._require_superlink()
        return f"{self._address} answers."

    def proxy(self) -> str:
        """Test that any web proxy lets calls through to the coordinator."""
        if not self._proxy:
            return "None is used."
        if self._error:
            _require_open_port(self._proxy, "That is the proxy in https_proxy. Correct it.")
            self._look()
            self._require_superlink()
        return f"{self._proxy} lets calls through."

    def clock(self) -> str:
        """Test that the clock is not why the call or the certificate was refused."""
        is_suspect = self._status() == 401 or self._refusal_code() in (_NOT_YET_VALID, _EXPIRED)
        fast = self._sighting.seconds_fast if self._sighting else None
        # The date is in whole seconds.
        if is_suspect and fast and not 2 - MAX_SECONDS_SLOW < fast < MAX_SECONDS_FAST - 2:
            raise _FailedError(
                f"This machine's clock is about {abs(fast):,.0f} seconds "
                f"{'ahead of' if fast > 0 else 'behind'} the coordinator's, which allows "
                f"{MAX_SECONDS_FAST} ahead and {MAX_SECONDS_SLOW} behind. Set it by NTP "
                "(`timedatectl set-ntp true`). If it is right, have the coordinator set theirs."
            )
        return "Nothing is wrong with it." if self._error else "It agrees with the coordinator's."

    def certificate(self) -> str:
        """Test that the kit trusts the certificate that it is shown."""
        code = self._refusal_code()
        if code is None or self._sighting is None:
            return "The kit trusts it."
        shown = self._sighting.certificate
        if code in (_NOT_YET_VALID, _EXPIRED):
            raise _FailedError(
                "The coordinator's certificate, or its issuer's, is out of date. Its own is valid "
                f"from {shown.not_valid_before_utc:%Y-%m-%d} to "
                f"{shown.not_valid_after_utc:%Y-%m-%d}. Ask the coordinator for `fedtally renew`."
            )
        if code in _OTHER_HOST:
            raise _FailedError(
                f"The certificate is for another host than {self._address}. Use the address that "
                "kit.json came with, or ask the coordinator for a certificate with this one."
            )
        issuer = shown.issuer.rfc4514_string()
        if keys.AUTHORITY_NAME in issuer:
            raise _FailedError(
                "The certificate is from another fedtally deployment's CA than the one in ca.crt. "
                "The coordinator may have deployed again. Ask for your current kit."
            )
        raise _FailedError(
            f"The certificate is issued by {issuer!r}, a CA that this kit doesn't trust. If that "
            "is your own proxy, which inspects TLS, or the coordinator's company, put its root "
            f"certificate in {TRUST_FOLDER}/ in the kit. If it is neither, tell the coordinator."
        )

    def key(self) -> str:
        """Test that the SuperLink has the key, and no other node that uses it."""
        if self._key_fault:
            raise _FailedError(self._key_fault)
        if self._error:
            raise _FailedError(f"Its signature was refused. {self._interference()}")
        fingerprint = key_fingerprint(as_openssh(self._key.public_key()))
        if not self._is_registered:
            raise _FailedError(
                f"The coordinator has not registered this key, {fingerprint}, or has revoked it. "
                "If the key is new, send keys/member.key.pub to the coordinator."
            )
        if self._is_in_use:
            raise _FailedError(KEY_IN_USE)
        return f"The coordinator has registered {fingerprint}."

    def _look(self) -> None:
        """See what answers at the address. Nothing of the member's is sent: it isn't verified."""
        try:
            with httpx.stream(
                "GET", f"https://{self._address}/", verify=False, timeout=_TIMEOUT_SECONDS
            ) as response:
                tls = response.extensions["network_stream"].get_extra_info("ssl_object")
                certificate = x509.load_der_x509_certificate(tls.getpeercert(True))
                fast = _seconds_ahead_of(response)
        except httpx.ProxyError as error:
            raise _FailedError(self._proxy_refusal(str(error))) from error
        except httpx.HTTPError as error:
            raise _FailedError(
                f"The TLS connection to {self._address} was cut off, or not answered "
                f"({type(error).__name__}). The coordinator may be restarting. If this lasts, a "
                "firewall or proxy is blocking it, or the port is another service's."
            ) from error
        self._sighting = _Sighting(certificate, fast)

    def _require_superlink(self) -> None:
        """Raise unless the call failed over its certificate or its signature, which come later."""
        if self._status() in _GATEWAY_ERRORS:
            raise _FailedError(
                f"The call ended in HTTP {self._status()}, so the coordinator's SuperLink is down "
                "or out of reach. If it is not just starting, tell the coordinator."
            )
        if self._status() != 401 and self._refusal_code() is None:
            raise _FailedError(self._interference())

    def _interference(self) -> str:
        outcome = f"HTTP {self._status()}" if self._status() else type(self._error).__name__
        return (
            f"The call ended in {outcome}. If this lasts, a proxy is blocking or changing calls to "
            f"{self._address}, or another server has that address. Ask your network's "
            "administrator, and then the coordinator."
        )

    def _proxy_refusal(self, answer: str) -> str:
        if answer.startswith("407"):
            fix = "Give it a user and password: https_proxy=http://USER:PASSWORD@HOST:PORT"
        elif answer.startswith(tuple(map(str, _GATEWAY_ERRORS))):
            fix = "It could not get there. Check with the coordinator that it is running."
        else:
            fix = "Ask its administrator to allow that. Many proxies allow only port 443."
        return f"{self._proxy} refused to connect to {self._address} ({answer}). {fix}"

    def _status(self) -> int | None:
        error = self._error
        return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None

    def _refusal_code(self) -> int | None:
        """Return OpenSSL's reason for refusing the certificate, if that is why the call failed."""
        error: BaseException | None = self._error
        while error and not isinstance(error, ssl.SSLCertVerificationError):
            error = error.__cause__ or error.__context__
        return error.verify_code if isinstance(error, ssl.SSLCertVerificationError) else None


def _proxy_for(address: str) -> str | None:
    """Return HOST:PORT of the proxy that the environment names for an address, without a login."""
    proxies = urllib.request.getproxies()
    url = proxies.get("https") or proxies.get("all")
    if not url or urllib.request.proxy_bypass(address):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        default_port = {"http": 80, "https": 443}[parts.scheme]
        return f"{parts.hostname}:{parts.port or default_port}"
    except (KeyError, ValueError) as error:
        raise InputError(
            "https_proxy must be of the form http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, "
            "with any special characters in the password percent-encoded."
        ) from error


def _require_open_port(address: str, fix: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _TIMEOUT_SECONDS).close()
    except socket.gaierror as error:
        raise _FailedError(f"The name {host} is not known to this machine's DNS. {fix}") from error
    except ConnectionRefusedError as error:
        raise _FailedError(f"{address} refuses connections. {fix}") from error
    except OSError as error:
        raise _FailedError(f"{address} can't be reached: {error}. {fix}") from error


def _seconds_ahead_of(response: httpx.Response) -> float | None:
    try:
        dated = parsedate_to_datetime(response.headers["date"]).timestamp()
    except (KeyError, ValueError):
        return None
    return time.time() - (dated + 0.5)  # a date is rounded down
