"""The screen rules out sets that share nothing, and never one that the full comparison finds."""

import numpy as np
import pytest

from fedtally.common.data.overlap.matching import shared_records
from fedtally.common.data.overlap.screening import may_share
from tests.unit.common.data.overlap.samples import measurements, records_of, survey


@pytest.mark.parametrize("draw", [measurements, survey])
def test_every_pair_that_shares_records_passes(draw):
    rng = np.random.default_rng(0)
    source = draw(rng, 400)
    copies = [source[:80], source[300:].round(1), source[100:200].astype(np.float16)]
    tables = [source, draw(rng, 50), *(np.vstack([draw(rng, 40), each]) for each in copies)]
    sets = [records_of(each) for each in [*tables, np.vstack([draw(rng, 1100), source.round(3)])]]
    others = ~np.eye(len(sets), dtype=bool)
    shares = others & [[shared_records(a, b) is not None for b in sets] for a in sets]
    assert shares[0, 2:].all()
    assert may_share(sets, sets, others)[shares].all()


def test_of_many_separate_samples_only_the_wanted_pair_with_copies_passes():
    rng = np.random.default_rng(1)
    tables = [measurements(rng, 60) for _ in range(12)]
    tables[7][:10] = tables[2][:10].round(2)
    sets = [records_of(each) for each in tables]
    passed = may_share(sets, sets, np.tri(len(sets), k=-1, dtype=bool))
    assert np.argwhere(passed).tolist() == [[7, 2]]
