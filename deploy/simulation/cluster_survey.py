"""A program that asks a Ray cluster what it has, and each node what it lacks.

It is a process of its own, since Ray joins one cluster a process and can take minutes to give up.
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


def lacks(versions: dict[str, str], inputs: list[str], scratch: str) -> list[str]:
    """Runs on a node, which may have nothing but Ray and the standard library."""
    faults = [
        f"lacks {package} {wanted}. Install it where that node's Ray is installed"
        for package, wanted in versions.items()
        if not find_spec(package) or version(package) != wanted
    ]
    if unread := [path for path in inputs if not os.access(path, os.R_OK)]:
        more = f" and {len(unread) - 1} more" * (len(unread) > 1)
        faults.append(f"can't read {unread[0]}{more}. Keep the study and sites on a shared path")
    if not os.access(scratch, os.W_OK):
        faults.append(f"can't write to {Path(scratch).parent}. Keep the run on a shared path")
    return faults


def survey(inputs: list[str], scratch: str) -> dict[str, Any]:
    ray.init(runtime_env={"env_vars": {"PYTHONPATH": os.pathsep.join(sys.path)}})  # as Flower does
    total, free = ray.cluster_resources(), ray.available_resources()  # type: ignore[no-untyped-call]
    versions = {package: version(package) for package in ("fedtally", "flwr")}
    listed = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = [node for node in listed if node["Alive"] and node["Resources"].get("CPU")]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    asked = [ray.remote(lacks).options(num_cpus=0, scheduling_strategy=place) for place in places]
    answers = ray.get([task.remote(versions, inputs, scratch) for task in asked])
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
    question, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(survey(**json.loads(question.read_text()))))
