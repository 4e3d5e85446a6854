"""The forecast: the score that FedAvg would reach, predicted from round one.

docs/forecast.md has the formulas. `method.py` is the valuation method: it picks one of two
forecasts, and goes from the evidence to shares and their intervals.

The ensemble forecast serves any task, metric and recipe:

- `ensemble.py` forecasts a coalition's score.
- `scorer.py` averages the teachers' predictions, and calls the metric.
- `learning_curve.py` gives the smooth game that noisy scores are drawn towards.
- `label_signal.py` finds the members whose labels say nothing.

The surrogate forecast serves accuracy under plain SGD:

- `game.py` forecasts a coalition's accuracy, as the mean of an ensemble and the surrogate.
- `surrogate.py` runs FedAvg of a linear head in closed form.
- `teacher_noise.py` estimates how much of a teacher's accuracy is chance.

Both use the rest:

- `baseline.py` scores the empty coalition.
- `estimates.py` names the values that a forecast gives each coalition.
- `intervals.py` puts an interval around each share, and `gain_errors.py` an error on a gain.
- `fitted_weights.py` searches for the training weights with the best forecast.
- `versions.py` holds the constants of every version of all these.
"""
