"""What the coordinator and the members both need."""
