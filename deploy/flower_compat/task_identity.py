"""The identity of the Flower task that this process runs, without which no Message can be made.

Flower internals: the process-wide `TaskIdentity`, which Flower's own runtimes set.
"""

from flwr.supercore.task_identity import TaskIdentity


def set_task_identity(*, task_id: int, run_id: int, node_id: int) -> None:
    """Set the task, run and node that this process's new messages come from."""
    TaskIdentity.task_id = task_id
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = node_id
