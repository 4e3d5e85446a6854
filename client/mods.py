"""What the Flower mods around a member's handlers have in common."""

from collections.abc import Callable
from typing import cast

from flwr.app import Context, Message

from fedtally.client.site import Site
from fedtally.common.protocol.messages import TERMS

Handler = Callable[[Message, Context], Message]
"""Answers one message."""
Mod = Callable[[Message, Context, Handler], Message]
"""What Flower runs around a handler."""
SiteFinder = Callable[[Message, Context], Site]
"""Returns the site that a message is for."""


def once_a_message(site_of: SiteFinder) -> SiteFinder:
    """Return a finder that gives a handler and its mods one site, whose data is read once."""
    # No WeakKeyDictionary: Flower's `run_simulation` must be able to copy the app to its workers.
    latest: list[tuple[Message, Site]] = []

    def find(message: Message, context: Context) -> Site:
        for known, site in latest:
            if known is message:
                return site
        site = site_of(message, context)
        latest[:] = [(message, site)]
        return site

    return find


def time_allowed(message: Message) -> float:
    """Return the seconds that the member has for a request. client/deadline.py enforces them."""
    return cast(float, message.content.config_records[TERMS]["deadline"])
