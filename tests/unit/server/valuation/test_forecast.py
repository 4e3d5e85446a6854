import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.study.settings import TrainingSettings
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Probe
from fedtally.server.report import caveats
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.forecast import surrogate
from fedtally.server.valuation.forecast.game import ENSEMBLE, Forecast
from fedtally.server.valuation.forecast.intervals import ShareVariance
from fedtally.server.valuation.forecast.teacher_noise import teacher_noise
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley.exact import Valuation
from tests.support.town import RECIPE, records, report_of, town

pytestmark = pytest.mark.patient


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    shuffled = records(240, 10)
    np.random.default_rng(0).shuffle(shuffled["labels"])
    return town(tmp_path_factory.mktemp("forecast"), copy=records(180, 3), shuffled=shuffled)


@pytest.fixture(scope="module")
def run(made):
    return report_of(made)


@given(st.integers(1, 200), st.integers(1, 3), st.floats(0, 0.95))
def test_the_distance_of_a_round_is_what_torch_travels(examples, epochs, momentum):
    recipe = TrainingSettings(local_epochs=epochs, momentum=momentum, learning_rate=0.1)
    place = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.SGD([place], lr=0.1, momentum=momentum)
    for _ in itertools.product(range(epochs), range(0, examples, recipe.batch_size)):
        place.grad = -torch.ones_like(place)
        optimiser.step()
    assert surrogate.distance_a_round(examples, recipe) == pytest.approx(place.item())


@pytest.mark.parametrize("rounds", [1, 6, 7])
def test_the_twin_is_fedavg_of_a_least_squares_head(rounds):
    """Members hold copies of whole validation classes, so the twin knows their data exactly."""
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    features = rng.normal(size=(3, 5))[labels] + rng.normal(size=(60, 5))
    copies = np.array([[1, 1, 1], [4, 1, 1], [1, 2, 5]])
    named = np.array([[0, 1, 2], [0, 1, 2], [1, 0, 2]])  # the last member swaps two classes
    centres = np.array([features[labels == k].mean(axis=0) for k in range(3)])
    counts = 20 * np.take_along_axis(copies, named, axis=1)
    probe = Probe(Prototypes(("a", "b", "c"), centres[named], counts), features, labels)
    recipe = TrainingSettings(rounds=rounds, learning_rate=0.02)
    inputs, _ = surrogate.whiten_features(probe.features, probe.prototypes)

    weights, head = np.array([0.2, 0.3, 0.5]), np.zeros((6, 3))
    for _ in range(rounds):
        heads = []
        for times, names in zip(copies, named, strict=True):
            rows = np.repeat(np.arange(60), times[labels])
            x, y, own = inputs[rows], np.eye(3)[names[labels[rows]]], head
            step = surrogate._PACE * surrogate.distance_a_round(len(rows), recipe) / 500
            for _ in range(500):
                own = own - step * x.T @ (x @ own - y) / len(rows)
            heads.append(own)
        head = np.tensordot(weights, heads, 1)
    [closed] = surrogate.LinearSurrogate(probe, counts.sum(axis=1), recipe).heads(weights[None])
    assert closed == pytest.approx(head, abs=1e-3)


def test_the_ensemble_is_the_teachers_vote_by_size(run):
    evidence = RunFolder(run.path).evidence.load()
    inside = all_coalitions(5)[1:]
    votes = [np.average(evidence.predictions, 0, row * evidence.examples) for row in inside]
    expected = [np.mean(vote.argmax(axis=1) == evidence.probe.labels) for vote in votes]
    assert Forecast(evidence, 0)(inside)[:, ENSEMBLE] == pytest.approx(expected, abs=0.002)


def test_values_are_points_of_accuracy_above_chance(run):
    total = sum(member["value"] for member in run.members.values())
    assert total == pytest.approx(run.report["scoring"]["score_together"] - 1 / 6)
    for member in run.members.values():
        assert member["score_alone"] == pytest.approx(member["teacher_accuracy"], abs=0.02)
        assert member["interval"][0] <= member["share"] <= member["interval"][1]
    unlike_all = run.members["shuffled"]
    assert unlike_all["score_alone"] == pytest.approx(unlike_all["teacher_accuracy"])


def luck_of(teachers, examples=(500,) * 4, twins=(0.8,) * 4, confidences=(0.5,) * 4):
    given = (np.array(each) for each in (examples, twins, confidences))
    return teacher_noise(np.array(teachers)[:, None], *given)[:, 0]


def test_members_that_look_alike_share_their_teachers_luck():
    assert luck_of([0.79, 0.79, 0.81, 0.81]) == pytest.approx([-0.01, -0.01, 0.01, 0.01], abs=1e-4)


@pytest.mark.parametrize(
    "unlike",
    [
        {"examples": (100, 100, 500, 500)},
        {"twins": (0.3, 0.3, 0.8, 0.8)},
        {"confidences": (0.25, 0.25, 0.5, 0.5)},
    ],
)
def test_a_difference_that_the_evidence_explains_is_no_luck(unlike):
    assert luck_of([0.7, 0.7, 0.8, 0.8], **unlike) == pytest.approx(np.zeros(4), abs=1e-4)


def test_a_useless_teacher_behind_good_prototypes_neither_gains_nor_drags_others_down():
    assert luck_of([0.1, 0.8, 0.8, 0.8]) == pytest.approx(np.zeros(4), abs=1e-4)


def test_copies_of_a_member_get_equal_shares(run):
    assert run.shares["copy"] == pytest.approx(run.shares["ash"], abs=1e-9)


def test_shuffled_labels_earn_about_nothing(run):
    assert run.shares["shuffled"] < 0.01


@pytest.mark.slow
def test_sampled_values_are_near_the_exact_ones(made, run):
    sampled = report_of(made, out="sampled", settings={"valuation.exact-up-to": 4})
    assert sampled.report["scoring"]["sampled"] >= 30
    for name, member in sampled.members.items():
        assert (
            abs(member["value"] - run.members[name]["value"]) <= 4 * member["value_error"] + 1e-12
        )
        assert member["interval"] == pytest.approx(run.members[name]["interval"], abs=0.01)


def test_space_and_the_forecast_each_show_the_other(made, run):
    space = report_of(made, out="space", settings={"valuation.method": "space"})
    for name, member in space.members.items():
        assert member["share"] == run.members[name]["space_share"]
        assert member["forecast_share"] == run.shares[name]
        assert member["interval"][0] <= member["share"] <= member["interval"][1]


@pytest.mark.slow
def test_more_wrong_labels_never_raise_a_share_beyond_its_interval(tmp_path):
    made, steps = town(tmp_path), []
    for wrong in (0, 0.2, 0.4, 0.6, 0.8):
        made.add("slipping", **records(240, 10, wrong=wrong))
        steps.append(report_of(made, out=f"run-{wrong}").members["slipping"])
    for cleaner, noisier in itertools.combinations(steps, 2):
        assert noisier["share"] <= cleaner["interval"][1]
    assert steps[-1]["interval"][1] < steps[0]["interval"][0]


def test_the_names_and_order_of_members_do_not_matter(tmp_path):
    made = town(tmp_path, noisy=records(240, 10, wrong=0.5))
    before, names = report_of(made), {"ash": "z", "beech": "y", "cherry": "x", "noisy": "w"}
    for old, new in names.items():
        (made.sites / f"{old}.npz").rename(made.sites / f"{new}.npz")
    after = report_of(made, out="renamed")
    for old, new in names.items():
        assert after.shares[new] == pytest.approx(before.shares[old], abs=1e-9)
        assert after.members[new]["interval"] == pytest.approx(before.members[old]["interval"])


def test_intervals_grow_with_each_source_of_doubt():
    def width(disagreement=0.0, resampling=0.0, sampling=0.0, labelled=True, larger=1):
        moves = np.array([0, disagreement, -disagreement, resampling, -resampling])
        valuation = Valuation(np.array([0.5 + moves, 0.3 - moves]), np.full(2, sampling))
        return np.ptp(ShareVariance.of(valuation, 0.8, 1000, labelled).intervals(larger)[0])

    for doubt in ({"disagreement": 0.1}, {"resampling": 0.1}, {"sampling": 0.1}):
        assert width(**doubt) > width() > 0
    assert width(labelled=False) > width()
    assert width(resampling=0.1, larger=4) == pytest.approx(width(resampling=0.05), rel=1e-3)


def test_a_few_validation_examples_that_are_all_right_leave_wide_intervals():
    certain = Valuation(np.full((2, 5), 0.25), np.zeros(2))
    assert ShareVariance.of(certain, 0.5, 4, True).intervals().tolist() == [[0, 1], [0, 1]]
    assert ShareVariance.of(certain, 0.5, 10, True).narrowing(4) > 0.3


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


@pytest.mark.parametrize("method", ["forecast", "space"])
def test_stopping_early_is_a_warning_only_where_the_ranges_leave_it_out(run, method):
    report = RunFolder(run.path).report()
    scoring = report.scoring.model_copy(update={"converged": False})
    report = report.model_copy(update={"scoring": scoring, "method": method})
    assert " ".join(caveats.caveats(report)).count("Sampling stopped") == 1
    assert ("Sampling stopped" in " ".join(caveats.warnings(report))) == (method == "space")
