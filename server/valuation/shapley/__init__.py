"""Shapley values of any game, exact or sampled: docs/method.md, "Scores and values".

`values.py` applies the study's utility, and chooses between `exact.py` and the two samplers,
`stratified.py` and `permutations.py`. `owen.py` divides an owner's value among its members.
"""
