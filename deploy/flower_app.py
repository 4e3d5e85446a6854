"""The Flower app that a run is started with."""

from collections.abc import Mapping

import tomlkit


def app_project(name: str, run_config: Mapping[str, str]) -> str:
    """Return the pyproject.toml that is the Flower app's only file.

    It only names installed components, so no user's file can be bundled.
    """
    components = {"serverapp": "fedtally.server.app:app", "clientapp": "fedtally.client.app:app"}
    app = {"publisher": "fedtally", "components": components, "config": run_config}
    project = {"name": name, "version": "1.0.0"}
    return tomlkit.dumps({"project": project, "tool": {"flwr": {"app": app}}})
