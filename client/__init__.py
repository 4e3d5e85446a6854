"""A member's side of a study: answering the coordinator's requests from its own data."""
