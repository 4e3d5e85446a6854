"""Holding a metric against another library's, with ties, several models and resamples."""

import numpy as np

EXAMPLES = 40
MODELS = 2


def assert_equals_oracle(metric, oracle, predictions, targets, rng):
    """Assert that every model's score, on the data and on resamples, is `oracle`'s on those rows.

    `predictions` is models x examples x outputs. `oracle` takes targets and one model's.
    """
    count = len(targets)
    samples = [np.arange(count), *rng.integers(0, count, (2, count))]
    weightings = np.column_stack([np.bincount(rows, minlength=count) for rows in samples])
    expected = [[oracle(targets[rows], each[rows]) for rows in samples] for each in predictions]

    # In two parts, as batches or members would give them.
    parts = [
        metric.statistics(predictions[:, rows], targets[rows]) for rows in np.split(samples[0], [7])
    ]
    batched = metric.scores(np.concatenate(parts, axis=1), targets, weightings.astype(np.float64))
    np.testing.assert_allclose(batched, expected, rtol=1e-6)

    one_by_one = [
        [metric.score(each[rows], targets[rows]) for rows in samples] for each in predictions
    ]
    np.testing.assert_allclose(one_by_one, expected, rtol=1e-6)
