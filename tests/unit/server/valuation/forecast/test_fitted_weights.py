import numpy as np
import pytest

from fedtally.server.valuation.forecast.fitted_weights import fitted_weights
from fedtally.server.valuation.forecast.method import forecast_of
from tests.support.stored import EVIDENCE_DIR, load_evidence
from tests.support.task_studies import quantities, shuffled, task_consortium
from tests.support.town import RECIPE, records, town

pytestmark = pytest.mark.patient


def test_fitted_weights_discount_labels_that_were_found_wrong(tmp_path):
    made = town(tmp_path, noisy=records(240, 10, wrong=0.5))
    weights = made.run(settings=RECIPE | {"training.weights": "fitted"}).history[0]["weights"]
    assert weights["noisy"] < 0.5 * weights["beech"]  # they have as many examples


@pytest.mark.slow
def test_fitted_weights_turn_from_a_harmful_member_and_beat_sizes(tmp_path):
    made = town(tmp_path, rotated=records(600, 10, relabel=[1, 2, 3, 4, 5, 0]))
    by_size = made.run(settings=RECIPE)
    fitted = made.run(out="fitted", settings=RECIPE | {"training.weights": "fitted"})
    assert fitted.history[0]["weights"]["rotated"] < by_size.history[0]["weights"]["rotated"] / 2
    assert fitted.history[-1]["accuracy"] > by_size.history[-1]["accuracy"] + 0.2


def test_fitted_weights_stay_at_the_sizes_when_no_weights_do_better(tmp_path):
    made = town(tmp_path, beech=records(180, 3), cherry=records(180, 3))
    run = made.run(settings=RECIPE | {"training.weights": "fitted"})
    assert list(run.history[0]["weights"].values()) == pytest.approx([1 / 3] * 3)


@pytest.mark.slow
def test_fitted_weights_serve_a_task_without_classes(tmp_path):
    made = task_consortium(tmp_path, "regression")
    made.add("shuffled", **shuffled(quantities(400, 9)))
    by_size = made.run()
    fitted = made.run(out="fitted", settings={"training.weights": "fitted"})
    assert fitted.history[0]["weights"]["shuffled"] < 0.1
    assert fitted.history[-1]["score"] > by_size.history[-1]["score"] + 0.1


def weights_by(version, name):
    """Return a stored federation's fitted weights, and its weights by size."""
    evidence = load_evidence(EVIDENCE_DIR / name, {"versions.forecast": version})
    everyone = np.ones(len(evidence.names), dtype=bool)
    weights = fitted_weights(forecast_of(evidence), everyone, np.zeros(len(everyone)))
    return weights, evidence.examples / evidence.examples.sum()


def test_only_version_1_follows_a_gain_that_can_be_chance():
    assert not np.allclose(*weights_by(1, "duplicate-165"))
    assert np.allclose(*weights_by(2, "duplicate-165"))


def test_version_2_follows_a_clear_gain_without_a_finding():
    fitted, by_size = weights_by(2, "narrow-and-wrong")
    assert fitted[-1] < by_size[-1] / 2
