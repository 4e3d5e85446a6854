"""Which answers are fit to merge."""

import numpy as np
import pytest

from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.util.arrays import layout_of
from tests.unit.common.tasks.metrics.disclosure.holdouts import MASKS, TWO, draw, each_metric

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@each_metric
def test_every_honest_answer_is_plausible(metric, rng):
    sent = []
    for size, value in [(1, 0), (5, 1), (6, np.nan), (11, np.inf), (12, 0), (40, 1)]:
        holdout = draw(metric.task, size, rng)
        holdout.predictions[0] = value
        answer = holdout.answer(metric, resamples=30)
        assert layout_of(answer) == metric.disclosed_layout(2, 31)
        assert metric.is_plausible(answer | {"loss": np.zeros(2)})
        sent.append(answer)
    assert np.isfinite(metric.merged_scores(sent)).all()
    assert np.isfinite(metric.merged_constant_scores(sent)).all()


@each_metric
def test_a_damaged_answer_is_refused_or_merges_to_a_score_in_range(metric, rng):
    honest = draw(metric.task, 40, rng).answer(metric, resamples=3)
    lowest, highest = metric.score_range
    for name, array in honest.items():
        assert not metric.is_plausible({key: honest[key] for key in honest if key != name})
        assert not metric.is_plausible(honest | {name: array[:1]})
        for value in (np.nan, np.inf, -np.inf):
            assert not metric.is_plausible(honest | {name: np.full_like(array, value)})
        for value in (-1e29, 0, 1e-20, 1e8, 1e29):
            damaged = honest | {name: np.full_like(array, value)}
            if metric.is_plausible(damaged):
                both = [damaged, honest]
                scores = np.vstack(
                    [metric.merged_scores(both), metric.merged_constant_scores(both)]
                )
                assert np.isfinite(scores).all(), (name, value)
                assert lowest <= scores.min() <= scores.max() <= highest


@pytest.mark.parametrize(
    ("task", "name", "field"),
    [(TWO, "balanced-accuracy", "hits"), (TWO, "accuracy", "counts"), (MASKS, "dice", "pixels")],
)
def test_counts_must_agree(task, name, field, rng):
    metric = METRICS[name](task)
    honest = draw(task, 40, rng).answer(metric)
    assert not metric.is_plausible(honest | {field: honest[field] * 10})


@pytest.mark.parametrize(("classes", "most_bytes"), [(2, 1700), (10, 5000), (100, 12000)])
def test_answers_stay_small(classes, most_bytes):
    task = Classification(tuple(map(str, range(classes))))
    for name in task.metrics:
        layout = METRICS[name](task).disclosed_layout(1, 101).values()
        assert sum(np.prod(shape) * dtype.itemsize for shape, dtype in layout) <= most_bytes
