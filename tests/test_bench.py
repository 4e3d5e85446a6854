import json

import numpy as np
import pytest

from fedtally.bench.methods import errors_of
from fedtally.bench.retraining import Retraining
from fedtally.common.seeds import derive_seed
from tests.consortium import QUICK, fedtally, read_csv
from tests.town import RECIPE, records, town


def bench(made, *flags):
    sets = [f"--set={key}={value}" for key, value in (QUICK | RECIPE).items()]
    where = ("--sites", made.sites, "--out", made.root / "bench")
    return fedtally("bench", "methods", made.study, *where, *sets, *flags)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    made = town(tmp_path_factory.mktemp("bench"), noisy=records(300, 10, wrong=0.7))
    (made.sites / "beech.npz").unlink()
    assert bench(made, "--seeds", 2).exit_code == 0
    return made


def test_the_errors_by_hand():
    pearson, misallocated = errors_of(np.array([1.0, 1, 2]), np.array([-1.0, 1, 3]))
    assert (pearson, misallocated) == pytest.approx((3**0.5 / 2, 0.25))
    assert errors_of(np.ones(2), np.array([1.0, 3])) == (None, 0.25)


def test_the_forecast_is_near_retraining_and_size_is_not(made):
    rows = {row["method"]: row for row in read_csv(made.root / "bench/methods.csv")}
    assert list(rows) == ["size", "alone", "space", "forecast", "retraining again"]
    assert float(rows["forecast"]["pearson"]) > 0.95
    assert float(rows["forecast"]["misallocated"]) < 0.08 < float(rows["size"]["misallocated"])


def test_retraining_everyone_is_a_run_with_the_same_seed(made):
    saved = json.loads((made.root / "bench/retrained-1.json").read_text())
    run = made.run(settings=RECIPE | {"seed": derive_seed(0, "retraining", 1)})
    assert saved["accuracies"]["111"] == run.history[-1]["accuracy"]


def test_retrained_coalitions_are_kept_for_the_same_inputs_only(made, monkeypatch):
    monkeypatch.delattr(Retraining, "_train")
    before = (made.root / "bench/methods.csv").read_bytes()
    assert "retraining again" in bench(made, "--seeds", 2).stdout
    assert (made.root / "bench/methods.csv").read_bytes() == before
    for change in ("training.rounds=9", "seed=1"):
        refused = bench(made, "--set", change)
        assert (refused.exit_code, "Choose another --out" in refused.output) == (2, True)


def test_too_many_sites_are_refused(consortium):
    for number in range(10):
        (consortium.sites / f"{number}.npz").touch()
    refused = bench(consortium)
    assert (refused.exit_code, "2 to 12 sites, and there are 13" in refused.output) == (2, True)
