"""The rounds after the report: who trains, and how much each member counts."""
