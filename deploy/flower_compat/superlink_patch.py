"""The `flower-superlink` program, with the handlers of `mailbox` and room for every member.

Flower gives SQLite's write lock 5 seconds, which several large uploads at once exceed. It also
drops an upload whose next piece takes 3 minutes, where the study's own deadline should decide.

Flower internals: `flower_superlink`; `SQLITE_PRAGMAS` and `create_engine` in `sql_mixin`; and
`OBJECT_PUSH_SESSION_TTL_SECONDS` in `sql_corestate`.
"""

import resource
from functools import partial

from flwr.supercore import sql_mixin
from flwr.supercore.corestate import sql_corestate
from flwr.superlink.cli import flower_superlink

from fedtally.deploy.flower_compat import mailbox, superlink_tuning
from fedtally.deploy.flower_compat.timeouts import DATABASE_SECONDS, NEVER


def extend_timeouts() -> None:
    """Make Flower wait for SQLite's write lock, for a pooled connection and for a slow upload."""
    module = vars(sql_mixin)
    module["SQLITE_PRAGMAS"] += (("busy_timeout", str(1000 * DATABASE_SECONDS)),)
    module["create_engine"] = partial(module["create_engine"], pool_timeout=DATABASE_SECONDS)
    vars(sql_corestate)["OBJECT_PUSH_SESSION_TTL_SECONDS"] = NEVER


def allow_many_connections() -> None:
    """Raise the limit on open files, which some versions of Docker start at 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


if __name__ == "__main__":
    extend_timeouts()
    allow_many_connections()
    mailbox.install()
    superlink_tuning.install()
    flower_superlink()
