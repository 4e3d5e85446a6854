"""A run: setting it up, building its report, and its folder."""
