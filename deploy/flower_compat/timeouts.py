"""The time-outs of a deployment's transport, in seconds, which must fit one another."""

from typing import Final

DATABASE_SECONDS: Final = 100
"""How long the SuperLink waits for its database. nginx.conf waits 110 for the SuperLink."""
TRANSFER_SECONDS: Final = 120
"""How long a caller waits for the answer to a piece of a model: longer than nginx does."""

BEAT_SECONDS: Final = 5
"""The time between two heartbeats of a member or a ServerApp."""
OFFLINE_SECONDS: Final = 30
"""A member is offline after this long without a heartbeat."""

NEVER: Final = 10 * 365 * 24 * 3600
"""For Flower's own time-outs, where one of ours decides."""
