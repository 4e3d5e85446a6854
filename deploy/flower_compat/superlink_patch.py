"""The `flower-superlink` program, patched to wait longer for its database.

Flower gives SQLite's write lock 5 seconds, and has no setting for that. When several members upload
large models at once a write waits longer, and the member's reply is then dropped for good.

Flower internals: `flower_superlink`, and `SQLITE_PRAGMAS` and `create_engine` in `sql_mixin`.
"""

from functools import partial
from typing import Final

from flwr.supercore import sql_mixin
from flwr.superlink.cli import flower_superlink

_DATABASE_TIMEOUT_SECONDS: Final = 300


def extend_database_timeouts() -> None:
    """Make Flower wait five minutes for SQLite's write lock, and for a pooled connection."""
    module = vars(sql_mixin)
    module["SQLITE_PRAGMAS"] += (("busy_timeout", str(1000 * _DATABASE_TIMEOUT_SECONDS)),)
    module["create_engine"] = partial(
        module["create_engine"], pool_timeout=_DATABASE_TIMEOUT_SECONDS
    )


if __name__ == "__main__":
    extend_database_timeouts()
    flower_superlink()
