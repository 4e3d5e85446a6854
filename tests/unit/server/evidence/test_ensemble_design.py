"""Which ensembles members judge."""

import numpy as np
import pytest

from fedtally.server.evidence.ensemble_design import blocks_of, designed_coalitions


@pytest.mark.parametrize("members", [1, 2, 5, 9])
def test_a_small_study_judges_every_coalition_once(members):
    coalitions = designed_coalitions(members, 502, np.random.default_rng(0))
    assert sorted(coalitions @ 2 ** np.arange(members)) == list(range(1, 2**members))


@pytest.mark.parametrize(("members", "ensembles"), [(3, 1), (3, 3), (10, 502), (100, 502)])
def test_a_large_one_judges_each_alone_everyone_and_each_member_about_as_often(members, ensembles):
    coalitions = designed_coalitions(members, ensembles, np.random.default_rng(0))
    assert len(np.unique(coalitions, axis=0)) == len(coalitions) == members + ensembles
    assert (coalitions[:members] == np.eye(members)).all()
    assert coalitions[members].all()
    uses = coalitions.sum(axis=0)
    assert np.ptp(uses) <= 1 + 0.2 * uses.mean()


def test_blocks_hold_each_member_once_and_are_as_even_as_can_be():
    blocks = blocks_of("abcdefghij", 4, np.random.default_rng(0))
    assert sorted(map(len, blocks)) == [3, 3, 4]
    assert sorted(name for block in blocks for name in block) == list("abcdefghij")
    assert all(block == sorted(block) for block in blocks)
