"""What a member withholds."""

import numpy as np

from fedtally.client.privacy import disclosed_prototypes, profile_of
from fedtally.common.data.examples import ColumnAnomaly, Examples
from fedtally.common.data.spec import DataSettings

SPEC = DataSettings(classes=("a", "b", "c"), input="features", shape=(1,))
EXAMPLES = Examples("site", SPEC, np.repeat([0, 1], [5, 4]), None, (ColumnAnomaly.ZERO,))


def test_a_small_class_is_withheld_and_stays_in_the_total():
    profile = profile_of(EXAMPLES, min_class_size=5)
    assert (profile.examples, profile.counts) == (9, (5, 0, 0))


def test_a_site_below_the_min_class_size_reports_no_anomaly():
    assert profile_of(EXAMPLES, min_class_size=9).oddities == (ColumnAnomaly.ZERO,)
    assert profile_of(EXAMPLES, min_class_size=10).oddities == (ColumnAnomaly.NONE,)


def test_a_withheld_class_has_no_mean_under_any_extractor():
    answer = disclosed_prototypes(np.ones((2, 3, 1)), profile_of(EXAMPLES, min_class_size=5))
    assert answer["means"].tolist() == [[[1], [0], [0]]] * 2
    assert answer["counts"].tolist() == [5, 0, 0]
