"""The types of the Flower mods that run around each of a member's handlers."""

from collections.abc import Callable

from flwr.app import Context, Message

from fedtally.client.site import Site

Handler = Callable[[Message, Context], Message]
"""Answers one message."""
Mod = Callable[[Message, Context, Handler], Message]
"""What Flower runs around a handler."""
SiteFinder = Callable[[Message, Context], Site]
"""Returns the site that a message is for."""
