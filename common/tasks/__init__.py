"""What a model is asked to predict, and the metrics that judge it. docs/tasks.md has both."""
