"""The `flower-supernode` program, patched to drop a message whose run ends during its download.

Flower drops a message whose download fails, but keeps this one. Its ClientApp would then wait over
an hour for the rest, and the member would miss the resumed run.

Flower internals: `flower_supernode`, `pull_objects` as `start_client_internal` calls it, and
`RunNotRunningException`.
"""

from collections.abc import Callable

from flwr.supercore.inflatable import inflatable_utils
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from fedtally.deploy.flower_compat.fleet_api import exit_if_key_is_refused


def pull_objects(object_ids: list[str], pull_object_fn: Callable[[str], bytes]) -> dict[str, bytes]:
    """Download a message's objects, and report an ended run as an ordinary failed download."""
    try:
        return inflatable_utils.pull_objects(object_ids, pull_object_fn)
    except RunNotRunningException as ended:  # not an Exception, so Flower's clean-up misses it
        raise RuntimeError("its run has ended") from ended


if __name__ == "__main__":
    vars(start_client_internal)["pull_objects"] = pull_objects
    exit_if_key_is_refused()
    flower_supernode()
