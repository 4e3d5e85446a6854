import math

import numpy as np
import pytest

from fedtally.common.study.settings import GroupSettings
from fedtally.server.groups.game import ExampleBenefit, GroupGame


@pytest.mark.parametrize(("goes_to", "recipients"), [("each-member", 2), ("group", 1)])
def test_utility_with_the_slides_constants(goes_to, recipients):
    rules = GroupSettings(benefit_rate=8e-6, benefit_goes_to=goes_to)
    game = GroupGame(ExampleBenefit.of(np.array([10_000, 20_000, 5]), rules), rules)
    expected = recipients * 10 * math.log(1.24) - (0.05 * 4 + 0.2 * 2)
    assert game(np.array([[True, True, False]])) == pytest.approx([expected])


def test_quality_scales_examples_by_value():
    benefit = ExampleBenefit.of(np.full(4, 100), GroupSettings(), np.array([0.4, 0.1, -0.2, -9]))
    assert benefit.useful == pytest.approx([100, 25, -50, -100])
