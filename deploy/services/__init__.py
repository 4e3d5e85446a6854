"""What runs in a deployment: the SuperLink, the ServerApp and the members."""
