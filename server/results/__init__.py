"""The results as data: the schema of report.json, and the settlement."""
