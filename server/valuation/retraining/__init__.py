"""Measured shares: correcting the forecast by coalitions that were really trained.

docs/retraining.md has the method.

- `validation_set.py` is all that reads the validation set. It gives a `Judge` (`judge.py`).
- `estimator.py` estimates any coalition's score from one judge's forecast and real scores.
  `prior.py` says what it expects of the forecast's errors, and `scales.py` learns their sizes.
- `measured.py` turns the estimates into the members' values and intervals, and `shrinkage.py`
  draws noisy values together.
- `budget.py` says how many coalitions to train, and `choice.py` which, by `design.py`.
- `summary.py` builds the report's account of it all, with `verdict.py`'s test of the forecast.
"""
