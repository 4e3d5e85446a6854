"""Round one: collecting the evidence that the report is computed from."""
