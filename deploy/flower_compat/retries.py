"""Making calls to the SuperLink again after a failure that may pass.

Flower gives up on any error whose text has "ssl" in it, such as a handshake that was cut short. It
also waits up to 20 seconds between tries, and interrupts its own process when a call is refused.

Flower internals: `RetryInvoker` with `RetryState` and `exponential`.
"""

import logging
import ssl
from functools import partial

import httpx
from flwr.supercore.retry import RetryInvoker, RetryState, exponential

log = logging.getLogger("flwr")


def retry_invoker(seconds: float | None) -> RetryInvoker:
    """Return an invoker that goes on trying a call for this long, or with None for ever."""
    return RetryInvoker(
        partial(exponential, base_delay=0.25, max_delay=4),
        httpx.HTTPError,
        max_tries=None,
        max_time=seconds,
        on_success=_log_success,
        on_backoff=_log_failure,
        should_giveup=_is_lasting,
    )


def _is_lasting(error: BaseException | None) -> bool:
    """Tell whether the call was refused or the certificate is wrong, which waiting won't mend."""
    if isinstance(error, httpx.HTTPStatusError):
        return not error.response.is_server_error
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _log_failure(state: RetryState) -> None:
    if state.tries == 2:  # a single failure is usually an idle connection that was just closed
        log.warning("The SuperLink is not answering (%r). Trying again.", state.exception)


def _log_success(state: RetryState) -> None:
    if state.tries > 2:
        log.info("The SuperLink is answering again, after %.0f seconds.", state.elapsed_time)
