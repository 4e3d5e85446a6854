import numpy as np
import pytest

from fedtally.common.util.arrays import means_by_label
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Probe
from fedtally.server.valuation.forecast.label_signal import SignalConstants, lacks_signal


@pytest.mark.parametrize("mix", [(0.9, 0.1), (0.5, 0.3, 0.2)])
def test_only_shuffled_labels_that_are_many_enough_to_tell_lack_signal(mix):
    rng = np.random.default_rng(0)
    classes = len(mix)

    def draw(count, shift=0):
        labels = rng.choice(classes, count, p=mix)
        return rng.normal(shift, size=(count, 8)) + 1.5 * np.eye(8)[labels], labels

    def shuffled(count):
        features, labels = draw(count)
        return features, rng.permutation(labels)

    members = {
        "sound": draw(600),
        "shifted": draw(600, shift=3),
        "one class": (draw(600)[0], np.zeros(600, int)),
        "shuffled": shuffled(600),
        "too few to tell": shuffled(12),
    }
    means = np.array([means_by_label(*data, classes) for data in members.values()])
    counts = np.array([np.bincount(labels, minlength=classes) for _, labels in members.values()])
    probe = Probe(Prototypes(tuple(members), means, counts), *draw(1000))
    assert lacks_signal(probe, SignalConstants()).tolist() == [False, False, False, True, False]
