import numpy as np
import pytest

from fedtally.server.valuation.forecast.teacher_noise import NoiseBandwidths, teacher_noise


def noise_of(teachers, examples=(500,) * 4, surrogates=(0.8,) * 4, confidences=(0.5,) * 4):
    return teacher_noise(
        np.array(teachers)[:, None],
        np.array(examples),
        np.array(surrogates),
        np.array(confidences),
        NoiseBandwidths(),
    )[:, 0]


def test_members_that_look_alike_share_their_teachers_noise():
    assert noise_of([0.79, 0.79, 0.81, 0.81]) == pytest.approx([-0.01, -0.01, 0.01, 0.01], abs=1e-4)


@pytest.mark.parametrize(
    "unlike",
    [
        {"examples": (100, 100, 500, 500)},
        {"surrogates": (0.3, 0.3, 0.8, 0.8)},
        {"confidences": (0.25, 0.25, 0.5, 0.5)},
    ],
)
def test_a_difference_that_the_evidence_explains_is_not_noise(unlike):
    assert noise_of([0.7, 0.7, 0.8, 0.8], **unlike) == pytest.approx(np.zeros(4), abs=1e-4)


def test_a_useless_teacher_behind_good_prototypes_neither_gains_nor_drags_others_down():
    assert noise_of([0.1, 0.8, 0.8, 0.8]) == pytest.approx(np.zeros(4), abs=1e-4)
