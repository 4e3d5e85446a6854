"""Flower's internals stay inside deploy/flower_compat, and its version is pinned exactly."""

import ast
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[4]
SOURCE_FOLDERS = ("client", "common", "deploy", "examples", "fedtally", "server")
COMPAT = ROOT / "deploy/flower_compat"
PUBLIC_MODULES = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}
PRIVATE_ATTRIBUTES = {"_message_id", "_retry_invoker"}


def private_uses(source):
    """Return the private modules of Flower that the code imports, and the private attributes."""
    modules, attributes = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module)
        elif isinstance(node, ast.Attribute):
            attributes.add(node.attr)
        elif isinstance(node, ast.Constant):
            attributes.add(node.value)
    flower_modules = {module for module in modules if module.partition(".")[0] == "flwr"}
    return (flower_modules - PUBLIC_MODULES) | (attributes & PRIVATE_ATTRIBUTES)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from flwr.serverapp.strategy import FedAvg", set()),
        ("import flwr.proto.node_pb2", {"flwr.proto.node_pb2"}),
        ("from flwr import supercore", {"flwr"}),
        ("def late():\n    from flwr.clientapp.typing import Mod", {"flwr.clientapp.typing"}),
        ("grid._retry_invoker.max_time = 1", {"_retry_invoker"}),
        ("vars(metadata)['_message_id'] = ''", {"_message_id"}),
    ],
)
def test_a_private_use_is_recognised(source, expected):
    assert private_uses(source) == expected


def test_only_flower_compat_uses_flowers_internals():
    # Resolved, since fedtally/ holds links to the other folders.
    paths = {path.resolve() for name in SOURCE_FOLDERS for path in (ROOT / name).rglob("*.py")}
    uses = {path: private_uses(path.read_text()) for path in paths}
    users = {path: found for path, found in uses.items() if found}
    assert COMPAT / "runtime_api.py" in users
    assert {path: found for path, found in users.items() if path.parent != COMPAT} == {}


@pytest.mark.parametrize("file", ["pyproject.toml", "constraints.txt", "deploy/requirements.txt"])
def test_flower_is_pinned_to_exactly_the_installed_version(file):
    text = (ROOT / file).read_text()
    if file == "pyproject.toml":
        lines = tomllib.loads(text)["project"]["dependencies"]
    else:
        lines = text.splitlines()
    requirements = [Requirement(line) for line in lines if line.startswith("flwr")]
    pins = [str(found.specifier) for found in requirements if found.name == "flwr"]
    assert pins == [f"=={version('flwr')}"]
