"""A program that asks a Ray cluster what it has, and each node what it lacks.

It runs as a separate process, since a process can join only one cluster, and Ray can take minutes
to give up. Its arguments are a JSON file to read the request from, and one to write the result to.
"""

import json
import os
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def node_faults(versions: dict[str, str], inputs: list[str], scratch: str) -> list[str]:
    """Return what keeps this node from running members: packages, inputs or the run's folder.

    It runs on a node, which may have nothing but Ray and the standard library.
    """
    faults = [
        f"lacks {package} {wanted}. Install it where that node's Ray is installed"
        for package, wanted in versions.items()
        if not find_spec(package) or version(package) != wanted
    ]
    if unreadable := [path for path in inputs if not os.access(path, os.R_OK)]:
        paths = unreadable[0]
        if len(unreadable) > 1:
            paths += f" and {len(unreadable) - 1} more"
        faults.append(f"can't read {paths}. Keep the study and sites on a shared path")
    if not os.access(scratch, os.W_OK):
        faults.append(f"can't write to {Path(scratch).parent}. Keep the run on a shared path")
    return faults


def survey(inputs: list[str], scratch: str) -> dict[str, Any]:
    """Join the cluster, and return its resources in use and each node's resources and faults."""
    ray.init(runtime_env={"env_vars": {"PYTHONPATH": os.pathsep.join(sys.path)}})  # as Flower does
    total = ray.cluster_resources()  # type: ignore[no-untyped-call]
    free = ray.available_resources()  # type: ignore[no-untyped-call]
    versions = {package: version(package) for package in ("fedtally", "flwr")}
    listed = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = [node for node in listed if node["Alive"] and node["Resources"].get("CPU")]
    pending = []
    for node in nodes:
        on_this_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        task = ray.remote(node_faults).options(num_cpus=0, scheduling_strategy=on_this_node)
        pending.append(task.remote(versions, inputs, scratch))
    answers = ray.get(pending)
    return {
        "in_use": {kind: total.get(kind, 0) - free.get(kind, 0) for kind in ("CPU", "GPU")},
        "nodes": [
            {
                "name": f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})",
                "cpus": int(node["Resources"]["CPU"]),
                "gpus": int(node["Resources"].get("GPU", 0)),
                "faults": faults,
            }
            for node, faults in zip(nodes, answers, strict=True)
        ],
    }


if __name__ == "__main__":
    request_file, result_file = map(Path, sys.argv[1:])
    request = json.loads(request_file.read_text())
    result_file.write_text(json.dumps(survey(**request)))
