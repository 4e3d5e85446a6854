"""The forecast of a coalition's accuracy: the mean of the teachers' ensemble and the surrogate.

docs/forecast.md, "The surrogate forecast", has the formulas. In the shapes below, a *row* is one
coalition or one set of FedAvg weights, and *examples* are the validation set's. A *weighting* says
how much each example counts: the first is the validation set itself, and the rest are its
bootstrap resamples.
"""

from typing import Final

import numpy as np

from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.tasks.metrics.registry import accuracy_beside
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.backend import HOST, Backend, DeviceArray
from fedtally.server.evidence.schema import Evidence, with_classes
from fedtally.server.valuation.forecast.baseline import baseline_scores
from fedtally.server.valuation.forecast.estimates import Estimates
from fedtally.server.valuation.forecast.mixing import mixed
from fedtally.server.valuation.forecast.surrogate import LinearSurrogate
from fedtally.server.valuation.forecast.teacher_noise import teacher_noise
from fedtally.server.valuation.forecast.versions import forecast_constants

# Outputs are in float64, and closer than this is a tie, so that any machine counts the same hits.
_TIE: Final = 1e-9


class Forecast:
    """The game that gives each coalition the validation accuracy that FedAvg should reach.

    It has two estimates, whose errors differ. The *ensemble* averages the teachers' predictions.
    The *surrogate* trains a linear head by FedAvg, and is moved by each member's *offset*: how much
    better that member's real teacher did than the surrogate says it should. Both are corrected for
    *teacher noise*: the points of accuracy that a teacher owes to where SGD happened to stop.
    """

    def __init__(self, evidence: Evidence, seed: int, backend: Backend = HOST) -> None:
        evidence = with_classes(evidence)
        if evidence.predictions is None:
            raise ValueError("a forecast needs teachers")
        settings = evidence.metadata.settings
        self.constants = forecast_constants(settings)
        """Those of the version of the forecast that the study agreed to."""
        self.examples = evidence.examples
        """The number of training examples of each member."""
        self.members, validation_size, self.classes = evidence.predictions.shape
        self._backend = backend
        self._labels = evidence.probe.labels

        self._leads = backend.put(_leads_of_true_class(evidence.predictions, self._labels))
        # From rows x classes x examples, this index picks each example's true class.
        self._true_class = (
            slice(None),
            backend.put(self._labels),
            backend.put(np.arange(validation_size)),
        )
        self._surrogate = LinearSurrogate(
            evidence.probe, self.examples, settings.training, self.constants.surrogate, backend
        )
        metric = accuracy_beside(settings.metric)
        assert metric  # examples have classes
        counts = bootstrap_weightings(self._labels, metric, self.constants.resamples, seed)
        self._baselines = baseline_scores(evidence, metric, counts)
        self._has_floor = settings.valuation.baseline == "no-data"
        weightings = counts * metric.example_weights(self._labels)[:, None]
        if metric.name == "accuracy":
            weightings = weightings.astype(np.float32)  # faster, and still exact for whole numbers
        self._weightings = backend.put(weightings)
        self._weighting_totals = weightings.sum(axis=0, dtype=np.float64)
        self._teacher_noise, self._offsets = self._calibrate()

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return each coalition's `Estimates`, stacked for the Shapley routines."""
        return self.of_weights(self._weights_by_size(coalitions)).stacked()

    def accuracies(self, coalitions: Booleans) -> Floats:
        """Return only each coalition's forecast accuracy, which is quicker without resamples."""
        return self.of_weights(self._weights_by_size(coalitions), resample=False).score

    def scores_of_weights(self, weights: Floats, *, resample: bool) -> Floats:
        """Return the forecast, and its resamples if asked for: rows x weightings."""
        estimates = self.of_weights(weights, resample=resample)
        return np.column_stack([estimates.score, estimates.resamples])

    def class_accuracies(self) -> Floats:
        """Return each class's accuracy with every member in, before any correction.

        A class with no validation example gets 1.
        """
        is_of_class = np.eye(self.classes, dtype=np.float32)[self._labels]  # examples x classes
        class_sizes = is_of_class.sum(axis=0, dtype=np.float64)
        everybody = self.examples[None] / self.examples.sum()
        ensemble, surrogate = self._raw_accuracies(
            everybody, self._backend.put(is_of_class), class_sizes.clip(min=1)
        )
        accuracies: Floats = np.where(class_sizes > 0, (ensemble[0] + surrogate[0]) / 2, 1)
        return accuracies

    def hits(self, coalitions: Booleans) -> Floats:
        """Return the mean of the two estimates' hits, uncorrected: coalitions x examples.

        No coalition may be empty.
        """
        xp = self._backend.xp
        weights = self._weights_by_size(coalitions)

        def hits_of_both(batch: DeviceArray) -> DeviceArray:
            both = xp.stack([self._ensemble_hits(batch), self._surrogate_hits(batch)], 1)
            return xp.asarray(both, dtype=batch.dtype).mean(1)

        return self._backend.in_batches(
            hits_of_both,
            weights / weights.sum(axis=1, keepdims=True),
            self.classes * len(self._labels),
        )

    def of_weights(self, weights: Floats, *, resample: bool = True) -> Estimates:
        """Forecast FedAvg under each row of `weights`, which is rows x members, at any scale.

        A row of zeros is the empty coalition, and scores the baseline. Without `resample`, the
        result's `resamples` has no columns.
        """
        sizes = np.count_nonzero(weights, axis=1)
        totals = weights.sum(axis=1, keepdims=True)
        weights = weights / np.where(totals > 0, totals, 1)
        used = slice(None) if resample else slice(1)

        # From here on, each array is rows x weightings.
        ensemble, surrogate = self._raw_accuracies(
            weights, self._weightings[:, used], self._weighting_totals[used]
        )
        surrogate = (surrogate + weights @ self._offsets[:, used]).clip(0, 1)
        # The weights are squared because a vote dilutes each teacher's noise.
        denoised_ensemble = (ensemble - weights**2 @ self._teacher_noise[:, used]).clip(0, 1)
        # A teacher is its member training alone, so a coalition of one needs no surrogate.
        surrogate[sizes == 1] = denoised_ensemble[sizes == 1]
        forecast = (denoised_ensemble + surrogate) / 2

        for estimate in (forecast, ensemble, surrogate):
            estimate[sizes == 0] = self._baselines[used]
            if self._has_floor:
                np.maximum(estimate, self._baselines[used], out=estimate)
        return Estimates(
            score=forecast[:, 0],
            ensemble=ensemble[:, 0],
            surrogate=surrogate[:, 0],
            resamples=forecast[:, 1:],
        )

    def _weights_by_size(self, coalitions: Booleans) -> Floats:
        return np.where(coalitions, self.examples, 0.0)

    def _calibrate(self) -> tuple[Floats, Floats]:
        """Return each member's teacher noise and its offset: both members x weightings.

        The surrogate is only a head. A member's teacher shows how much better or worse the whole
        network does on that member's data.
        """
        each_alone = np.eye(self.members)
        teachers, surrogates = self._raw_accuracies(
            each_alone, self._weightings, self._weighting_totals
        )
        confidences = self._backend.in_batches(
            lambda batch: self._surrogate(batch)[self._true_class].mean(1),
            each_alone,
            self.classes * len(self._labels),
        )
        noise = teacher_noise(
            teachers, self.examples, surrogates[:, 0], confidences, self.constants.teacher_noise
        )
        offsets = teachers - surrogates - noise
        cap = np.median(offsets, axis=0) + self.constants.max_extra_offset
        return noise, np.minimum(offsets, cap)

    def _raw_accuracies(
        self, weights: Floats, weightings: DeviceArray, totals: Floats
    ) -> tuple[Floats, Floats]:
        """Return the ensemble's and the surrogate's accuracy, uncorrected: both rows x weightings.

        `weights` is rows x members, and each row sums to 1. `weightings` is examples x weightings,
        and `totals` are the sums of its columns.
        """
        xp = self._backend.xp

        def hits_of_both(batch: DeviceArray) -> DeviceArray:
            ensemble = self._weight_of(self._ensemble_hits(batch), weightings)
            surrogate = self._weight_of(self._surrogate_hits(batch), weightings)
            return xp.stack([ensemble, surrogate], 1)  # so that both leave the device at once

        hits = self._backend.in_batches(hits_of_both, weights, self.classes * len(self._labels))
        ensemble, surrogate = (hits / totals).swapaxes(0, 1)
        return ensemble, surrogate

    def _weight_of(self, hits: DeviceArray, weightings: DeviceArray) -> DeviceArray:
        """Return the weight of the examples that are classified correctly: rows x weightings."""
        return self._backend.xp.asarray(hits, dtype=weightings.dtype) @ weightings

    def _ensemble_hits(self, weights: DeviceArray) -> DeviceArray:
        """Tell which examples the ensemble classifies correctly: rows x examples.

        A tie is a miss, so that saying nothing earns nothing.
        """
        return self._backend.xp.amin(mixed(weights, self._leads), 1) > _TIE

    def _surrogate_hits(self, weights: DeviceArray) -> DeviceArray:
        """Tell the same of the surrogate."""
        xp = self._backend.xp
        outputs = self._surrogate(weights)
        true_outputs = outputs[self._true_class]
        outputs[self._true_class] = -xp.inf
        return true_outputs > xp.amax(outputs, 1) + _TIE


def _leads_of_true_class(predictions: Floats, labels: Integers) -> Floats:
    """Return the true class's probability less each other's: members x other classes x examples."""
    _, examples, classes = predictions.shape
    each = np.arange(examples)
    others = (labels + np.arange(1, classes)[:, None]) % classes
    leads: Floats = np.subtract(
        predictions[:, None, each, labels], predictions[:, each, others], dtype=float, order="C"
    )
    return leads
