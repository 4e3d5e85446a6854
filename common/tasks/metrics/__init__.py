"""The metrics that judge a model. `metric.py` says how to add one."""
