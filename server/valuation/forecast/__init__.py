"""The forecast: the accuracy that FedAvg would reach, predicted from round one.

docs/forecast.md has the formulas. In reading order:

- `method.py` is the valuation method: from the evidence to shares and their intervals.
- `game.py` forecasts a coalition's accuracy, as the mean of the ensemble and the surrogate.
- `surrogate.py` runs FedAvg of a linear head in closed form.
- `teacher_noise.py` estimates how much of a teacher's accuracy is chance.
- `estimates.py` names the values that the forecast gives each coalition.
- `intervals.py` puts an interval around each share.
- `fitted_weights.py` searches for the training weights with the best forecast.
- `versions.py` holds the constants of every version of all these.
"""
