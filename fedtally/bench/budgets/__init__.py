"""Error against the number of trainings: docs/bench.md, "Error against trainings".

`curves.py` gives each estimator the same budgets and the same scores (`scores.py`). Ours is in
`measured.py`, the others in `rivals.py`, and what they are all held against in `truths.py`.
"""
