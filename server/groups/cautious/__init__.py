"""Version 2 of the groups: everyone stays together unless the evidence for a split is clear.

`grouping.py` is the way in. `judges.py` scores a model for each member, with `forecast_judge.py`
for a pooled set in round one. `gains.py` weighs a gain against its errors, `candidates.py` lists
the splits to try, and `search.py` forms the groups. See docs/groups.md, "Splitting on evidence".
"""
