"""A member's side of a study."""
