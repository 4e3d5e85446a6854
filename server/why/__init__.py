"""Why each member has its share: what it adds to the others, where, and why its size misleads."""
