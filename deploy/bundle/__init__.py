"""Writing a deployment: the coordinator's bundle and the members' kits."""
