"""The forecast: the mean of the teachers' ensemble and the twin, on the validation set."""

from typing import Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.tasks.metrics import Metric, example_weights
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.backend import HOST, Backend, DeviceArray
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.surrogate import LinearSurrogate
from fedtally.server.valuation.forecast.teacher_noise import teacher_noise

# The columns of a forecast. The ensemble keeps its luck, so that the intervals allow for it.
ACCURACY, ENSEMBLE, TWIN = range(3)
RESAMPLES: Final = slice(3, None)

_RESAMPLE_COUNT: Final = 200
# Outputs are in float64, and closer than this is a tie, so that any machine counts the same hits.
_TIE: Final = 1e-9
# A lift beyond the median member's is capped, or sending poor prototypes would earn a large one.
_LARGEST_EXTRA_LIFT: Final = 0.05


class Forecast:
    """A game whose columns are the accuracy, its two estimates, and its bootstrap resamples."""

    def __init__(self, evidence: Evidence, seed: int, backend: Backend = HOST) -> None:
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
        self.examples = evidence.examples
        self._labels = evidence.probe.labels
        self.members, count, self.classes = evidence.predictions.shape
        settings, self._backend = evidence.metadata.settings, backend
        self._predictions = backend.put(evidence.predictions.mT.astype(np.float64, order="C"))
        self._own = (slice(None), backend.put(self._labels), backend.put(np.arange(count)))
        self._twin = LinearSurrogate(evidence.probe, self.examples, settings.training, backend)
        samples = _samples(self._labels, settings.valuation.metric, generator(seed, "bootstrap"))
        self._samples, self._totals = backend.put(samples), samples.sum(axis=0, dtype=np.float64)
        # The twin is only a head. A member's teacher shows how much better or worse it really is.
        alone = np.eye(self.members)
        teachers, twins = self._estimates(alone, self._samples, self._totals)
        confidences = backend.in_batches(
            lambda batch: self._twin(batch)[self._own].mean(1), alone, self.classes * count
        )
        self._luck = teacher_noise(teachers, self.examples, twins[:, 0], confidences)
        lifts = teachers - twins - self._luck
        self._lifts = np.minimum(lifts, np.median(lifts, axis=0) + _LARGEST_EXTRA_LIFT)

    def __call__(self, coalitions: Booleans) -> Floats:
        return self.of_weights(np.where(coalitions, self.examples, 0.0))

    def accuracies(self, coalitions: Booleans) -> Floats:
        return self.of_weights(np.where(coalitions, self.examples, 0.0), resamples=0)[:, ACCURACY]

    def by_class(self) -> Floats:
        """Each class's accuracy with everybody in, before any lift. 1 if it has no example."""
        of_class = np.eye(self.classes, dtype=np.float32)[self._labels]
        sizes = of_class.sum(axis=0, dtype=np.float64)
        everybody = self.examples[None] / self.examples.sum()
        estimates = self._estimates(everybody, self._backend.put(of_class), sizes.clip(min=1))
        [hits] = np.mean(estimates, axis=0)
        parts: Floats = np.where(sizes > 0, hits, 1)
        return parts

    def of_weights(self, weights: Floats, resamples: int = _RESAMPLE_COUNT) -> Floats:
        """For FedAvg with each row's weights, at any scale. A row of zeros is nobody."""
        totals, sizes = weights.sum(axis=1, keepdims=True), np.count_nonzero(weights, axis=1)
        weights = weights / np.where(totals > 0, totals, 1)
        used = slice(1 + resamples)
        ensemble, twin = self._estimates(weights, self._samples[:, used], self._totals[used])
        twin = (twin + weights @ self._lifts[:, used]).clip(0, 1)
        expected = (ensemble - weights**2 @ self._luck[:, used]).clip(0, 1)  # a vote dilutes luck
        twin[sizes == 1] = expected[sizes == 1]  # a teacher is its member training alone
        both = (expected + twin) / 2
        columns = np.column_stack([both[:, 0], ensemble[:, 0], twin[:, 0], both[:, 1:]])
        columns[sizes == 0] = 1 / self.classes
        return columns

    def _estimates(
        self, weights: Floats, samples: DeviceArray, totals: Floats
    ) -> tuple[Floats, Floats]:
        """A column of `samples` says how much each validation example counts."""
        xp = self._backend.xp

        def hits(batch: DeviceArray) -> DeviceArray:
            ensemble = self._hits(xp.tensordot(batch, self._predictions, 1), samples)
            return xp.stack([ensemble, self._hits(self._twin(batch), samples)], 1)

        both = self._backend.in_batches(hits, weights, self.classes * len(self._labels)) / totals
        return both[:, 0], both[:, 1]

    def _hits(self, outputs: DeviceArray, samples: DeviceArray) -> DeviceArray:
        """Overwrites `outputs`. A tie is a miss, so that saying nothing earns nothing."""
        xp, right = self._backend.xp, outputs[self._own]
        outputs[self._own] = -xp.inf
        return xp.asarray(right > xp.amax(outputs, 1) + _TIE, dtype=samples.dtype) @ samples


def _samples(labels: Integers, metric: Metric, rng: np.random.Generator) -> Floats:
    """Each validation example's weight: in the set itself, and then in each resample of it."""
    # Balanced accuracy takes the classes' sizes as given, so each class is resampled by itself.
    strata = labels if metric == "balanced-accuracy" else np.zeros_like(labels)
    counts = np.ones((len(labels), 1 + _RESAMPLE_COUNT))
    for stratum in np.unique(strata):
        size = np.count_nonzero(strata == stratum)
        evenly = np.full(size, 1 / size)
        counts[strata == stratum, 1:] = rng.multinomial(size, evenly, _RESAMPLE_COUNT).T
    if metric == "accuracy":
        return counts.astype(np.float32)  # faster, and still exact for whole numbers
    return counts * example_weights(labels, metric)[:, None]
