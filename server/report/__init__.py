"""The report, and the views that are rendered from it."""
