"""Who trains in a later round, and how much each counts."""
