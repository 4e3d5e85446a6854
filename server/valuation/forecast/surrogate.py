"""The surrogate: FedAvg of a least-squares head on the probe's features, run in closed form.

The steps and letters are those of docs/forecast.md, "The surrogate". In the shapes below, *axes*
are those of the whitened features z, and a *row* is one set of FedAvg weights.
"""

import math
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from fedtally.common.study.settings import TrainingSettings
from fedtally.common.util.arrays import Floats, Integers, convex_mix, means_by_label
from fedtally.common.util.backend import HOST, Backend, DeviceArray
from fedtally.server.evidence.schema import Probe
from fedtally.server.evidence.whitening import WhiteningConstants, whiten_features
from fedtally.server.valuation.forecast.mixing import mixed

# A member's data may not vary along an axis, and step 5 divides by the curvature.
_MIN_CURVATURE: Final = 1e-9


@dataclass(frozen=True)
class SurrogateConstants:
    """The constants of the surrogate. The defaults are version 1's: see `versions.py`."""

    speedup: float = 10.0
    """How much faster a whole network learns than its head alone. From 3 to 30 changes little."""
    whitening: WhiteningConstants = field(default_factory=WhiteningConstants)


class LinearSurrogate:
    """A linear classifier that stands in for the network, so that FedAvg needs no member.

    On a squared loss, a round of member i's local training is an affine map of the head W:

        W -> W - G_i W + G_i A_i⁻¹ B_i

    Here G_i is the member's *decay* (axes x axes), and G_i A_i⁻¹ B_i its *drive* (axes x classes).
    An average of such maps is another, so a round of FedAvg is one matrix product.
    """

    def __init__(
        self,
        probe: Probe,
        examples: Integers,
        recipe: TrainingSettings,
        constants: SurrogateConstants,
        backend: Backend = HOST,
    ) -> None:
        counts = probe.prototypes.counts
        labels = probe.labels
        classes = counts.shape[1]
        # Step 1. These are validation examples x axes, and members x classes x axes.
        inputs, prototypes = whiten_features(probe.features, probe.prototypes, constants.whitening)
        class_means = means_by_label(inputs, labels, classes)
        class_sizes = np.maximum(np.bincount(labels, minlength=classes), 1)

        decays = []
        drives = []
        for sent_means, sent_counts, total in zip(prototypes, counts, examples, strict=True):
            # Step 2: B_i. Withheld examples are taken to be like the validation set's.
            means = np.where(sent_counts[:, None] > 0, sent_means, class_means)
            label_fractions = _label_fractions(sent_counts, total)
            cross_moment = means.T * label_fractions

            # Step 3: A_i, from the validation set reweighted to the member's true classes.
            true_mixes = np.array([convex_mix(class_means, mean) for mean in means])
            true_fractions = label_fractions @ true_mixes
            second_moment = inputs.T * (true_fractions / class_sizes)[labels] @ inputs

            # Steps 4 and 5: along each eigenvector of A_i, the fraction of the way that a round
            # takes the head towards the member's own optimum.
            curvatures, eigenvectors = np.linalg.eigh(second_moment)
            curvatures = curvatures.clip(min=_MIN_CURVATURE)
            distance = constants.speedup * distance_per_round(total, recipe)
            progress = -np.expm1(-distance * curvatures)
            decays.append(eigenvectors * progress @ eigenvectors.T)
            drives.append(eigenvectors * (progress / curvatures) @ eigenvectors.T @ cross_moment)

        self._rounds = recipe.rounds
        self._xp = backend.xp
        self._decays = backend.put(np.array(decays, order="C"))
        self._drives = backend.put(np.array(drives, order="C"))
        self._inputs = backend.put(np.array(inputs.T, order="C"))
        self._identity = backend.put(np.eye(inputs.shape[1]))

    def __call__(self, weights: DeviceArray) -> DeviceArray:
        """Return the trained heads' outputs: rows x classes x validation examples."""
        return self._xp.tensordot(self.heads(weights).mT, self._inputs, 1)

    def heads(self, weights: DeviceArray) -> DeviceArray:
        """Return the head after all the rounds of FedAvg (step 6): rows x axes x classes.

        `weights` is rows x members, and each row sums to 1.
        """
        # One round is W -> transition @ W + drive.
        transition = self._identity - mixed(weights, self._decays)
        drive = mixed(weights, self._drives)
        heads = self._xp.zeros_like(drive)
        # By repeated squaring, so that many rounds cost little more than a few.
        for bit in reversed(f"{self._rounds:b}"[1:]):
            if bit == "1":
                heads = transition @ heads + drive
            drive = transition @ drive + drive
            transition = transition @ transition
        return transition @ heads + drive  # for the leading bit


def distance_per_round(examples: int, recipe: TrainingSettings) -> float:
    """Return how far SGD moves down a slope of 1 in a round, starting from rest (step 4)."""
    steps = math.ceil(examples / recipe.batch_size) * recipe.local_epochs
    momentum = recipe.momentum
    lost_at_the_start = momentum * (1 - momentum**steps) / (1 - momentum)
    return recipe.learning_rate * (steps - lost_at_the_start) / (1 - momentum)


def _label_fractions(sent_counts: Integers, total: int) -> Floats:
    """Return each label's fraction of a member's `total` examples.

    The examples that it withheld are spread evenly over the classes for which it sent no count.
    """
    withheld_per_class = (total - sent_counts.sum()) / max(1, np.count_nonzero(sent_counts == 0))
    fractions: Floats = np.where(sent_counts > 0, sent_counts, withheld_per_class) / total
    return fractions
