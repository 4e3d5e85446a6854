"""`flower-superlink`, made to wait for its database.

Flower gives SQLite's write lock 5 seconds, and has no setting for that. When several members upload
large models at once a write waits longer, and the member's reply is then dropped for good.
"""

from functools import partial
from typing import Final

from flwr.supercore import sql_mixin
from flwr.superlink.cli import flower_superlink

_SECONDS: Final = 300

if __name__ == "__main__":
    flower = vars(sql_mixin)
    flower["SQLITE_PRAGMAS"] += (("busy_timeout", str(1000 * _SECONDS)),)
    flower["create_engine"] = partial(flower["create_engine"], pool_timeout=_SECONDS)
    flower_superlink()
