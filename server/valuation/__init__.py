"""Valuing members: from the evidence to coalitions' scores, Shapley values and shares.

- `method.py` says what a valuation method provides, and `registry.py` lists the methods.
- `forecast/` and `space.py` are the methods. Each scores coalitions as a game (`game.py`).
- `shapley/` turns any game into the members' values.
- `valuations.py` runs the study's method, and those that the report shows beside it.
"""
