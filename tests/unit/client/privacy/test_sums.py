"""The profile and the prototypes under a budget: their bounds, their noise and what they find."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedtally.client.privacy.allowance import Allowance
from fedtally.client.privacy.profile import private_profile
from fedtally.client.privacy.prototypes import private_prototypes
from fedtally.client.privacy.randomness import Randomness
from fedtally.common.data.examples import ColumnAnomaly, Examples
from fedtally.common.data.images.appearance import ImageAnomaly, image_settings
from fedtally.common.data.origins import Origins
from fedtally.common.data.spec import Column, DataSettings
from fedtally.common.model.task import load_task
from fedtally.common.privacy.plan import Plan
from fedtally.common.privacy.sums import CENTRE
from fedtally.common.protocol.many_models import joined
from fedtally.common.protocol.requests import Embed, Profile
from fedtally.common.study.study import Study
from fedtally.server.evidence.noise import PrototypeNoise, count_noise
from fedtally.server.features import extractor_outputs, feature_bound, validation_means
from tests.support.task_studies import DRAWS

NO_NOISE = 1e12
COLUMNS = (
    Column(name="ward", categories=("a", "b"), frequencies=(0.5, 0.5), missing=0),
    Column(name="dose", mean=50, deviation=10, fill=49, commonest=0.05, missing=0.05),
    Column(name="age", mean=60, deviation=10, fill=61, commonest=0.05, missing=0),
)


@dataclass(frozen=True)
class Watched(Allowance):
    """Keeps each exact sum, over the sensitivity that was claimed for it."""

    sums: list = field(default_factory=list)

    def noisy_sum(self, total, sensitivity, fraction=1.0):
        self.sums.append(total / sensitivity)
        return super().noisy_sum(total, sensitivity, fraction)


def allowance(cost=NO_NOISE, seed=0, order=4):
    return Watched(cost, order, Randomness.seeded(seed))


def planned(study, release, seed):
    plan = Plan.of(study.rules)
    return allowance(plan.cost_of(release), seed, plan.budget.order)


def site_of(study, examples):
    return SimpleNamespace(
        study=study, examples=examples, min_class_size=5, threads=1, require_frozen=lambda *_: None
    )


@pytest.fixture
def study_of(study_folder):
    return lambda task="classification": Study.load(study_folder(task), {"privacy.epsilon": 8})


def drawn(study, rows=60):
    return study.validation_set().take(np.arange(rows))


def made_up(study, inputs, labels=None, **data):
    """Return a site whose study has other `[data]` settings, and which has these inputs."""
    spec = DataSettings(**{"classes": ("0", "1"), "shape": inputs.shape[1:]} | data)
    labels = np.arange(len(inputs)) % 2 if labels is None else labels
    examples = Examples("site", spec, labels, inputs.astype(np.float32).__getitem__)
    settings = study.settings.model_copy(update={"data": spec})
    return site_of(SimpleNamespace(settings=settings), examples)


def table(study, dose=None, rows=700):
    rng = np.random.default_rng(0)
    inputs = np.c_[np.eye(2)[rng.integers(2, size=rows)], rng.normal(size=(rows, 2))]
    inputs[:, 2] = inputs[:, 2] if dose is None else dose
    return made_up(study, inputs, input="table", label_column="y", columns=COLUMNS)


def images(study, brightness=1.0):
    pixels = np.random.default_rng(0).uniform(0.2, 0.8, (300, 1, 4, 4))
    ranges = image_settings(made_up(study, pixels, input="images").examples)[0]["data.image-ranges"]
    return made_up(study, brightness * pixels, input="images", image_ranges=ranges)


def embedding(study, scales=(1,)):
    """Return the arrays and the request for extractors whose weights are scaled like this."""
    task = load_task(study)
    model = task.initial_weights(0, study.validation_set())
    bound = feature_bound(task, model, study.validation_set())
    weights = task.without_head(model)
    extractors = [
        {name: array * np.float32(scale) for name, array in weights.items()} for scale in scales
    ]
    stacked = joined([each | {CENTRE: bound.centre} for each in extractors])
    return stacked, Embed(extractors=len(scales), radii=(bound.radius,) * len(scales))


def largest_move(site, answer):
    """Return the most that leaving out one patient, of 1 to 20 rows, moves any sum."""
    rows = len(site.examples)
    patients = np.repeat(np.arange(1, 6), [1, 1, 3, 20, rows - 25]).astype(np.uint64)
    examples = replace(site.examples, origins=Origins(identifiers=patients))

    def sums(kept):
        watched = allowance()
        answer(site_of(site.study, examples.take(np.flatnonzero(kept))), watched)
        assert sum(noise.cost(watched.order) for noise in watched.spent) <= watched.cost
        return watched.sums

    whole = sums(patients > 0)
    pairs = (zip(whole, sums(patients != patient), strict=True) for patient in range(1, 6))
    return np.max([[np.linalg.norm(a - b) for a, b in pair] for pair in pairs], axis=0)


@pytest.mark.parametrize("task", DRAWS)
def test_one_patient_moves_no_sum_of_a_profile_beyond_its_bound(study_of, task):
    study = study_of(task)
    examples = drawn(study)
    if task == "regression":
        examples = replace(examples, labels=examples.labels * 1e30)
    moves = largest_move(site_of(study, examples), private_profile)
    assert (moves > 0.5).all()
    assert (moves <= 1 + 1e-9).all()


@pytest.mark.parametrize("make", [lambda study: table(study, 20, rows=60), images])
def test_that_holds_for_columns_and_images(study_of, make):
    moves = largest_move(make(study_of()), private_profile)
    assert len(moves) > 1
    assert (moves <= 1 + 1e-9).all()


def test_that_holds_for_prototypes_under_hostile_extractors(study_of):
    study = study_of()
    stacked, request = embedding(study, scales=(1, 1e4, 1e30, np.nan))
    profile = Profile(examples=60, counts=(50, 10))

    def answer(site, watched):
        means = private_prototypes(site, stacked, request, profile, watched)["means"]
        assert np.isfinite(means).all()

    moves = largest_move(site_of(study, drawn(study)), answer)
    assert moves[1] == pytest.approx(1, abs=1e-4)
    assert (moves <= 1 + 1e-4).all()


def test_prototypes_need_a_bound(study_of):
    study = study_of()
    stacked, _ = embedding(study)
    site, profile = site_of(study, drawn(study)), Profile(examples=60, counts=(50, 10))
    with pytest.raises(ValueError, match="a centre and a radius"):
        private_prototypes(site, stacked, Embed(extractors=1), profile, allowance())


@pytest.mark.parametrize("task", DRAWS)
def test_with_next_to_no_noise_a_profile_is_the_exact_one(study_of, task):
    study = study_of(task)
    examples = drawn(study, 200)
    profile = private_profile(site_of(study, examples), allowance())
    summary = study.settings.data.task_type.summary(examples.labels, 5)
    if task == "survival":
        summary[1] = 0  # the mean time is never sent
    assert (profile.examples, profile.counts) == (200, tuple(examples.class_counts()))
    assert profile.summary == pytest.approx(summary, rel=0.01)
    assert profile.repeats is None


def test_clipping_does_not_bias_prototypes_against_the_validation_set(study_of):
    study = study_of()
    task, validation = load_task(study), study.validation_set()
    site = site_of(study, validation)
    profile = private_profile(site, allowance())
    [means] = private_prototypes(site, *embedding(study), profile, allowance())["means"]
    model = task.initial_weights(0, validation)
    features = extractor_outputs(task, model, validation).features
    assert means == pytest.approx(validation_means(features, validation, study.settings), abs=1e-5)


@pytest.mark.parametrize("rows", [0, 1, 40])
@pytest.mark.parametrize("task", DRAWS)
def test_noise_that_drowns_the_data_gives_a_valid_profile(study_of, task, rows):
    study = study_of(task)
    site = site_of(study, drawn(study, rows))
    profiles = [private_profile(site, allowance(1e-3, seed)) for seed in range(20)]
    assert all(Profile.of(profile.arrays()) == profile for profile in profiles)
    assert np.isfinite([profile.summary for profile in profiles]).all()
    assert max(profile.examples for profile in profiles) > 40  # so an empty site doesn't show


def test_the_coordinator_knows_the_size_of_the_noise(study_of):
    study = study_of()
    site = site_of(study, drawn(study, 300))
    counts = [private_profile(site, planned(study, "profile", seed)).counts for seed in range(300)]
    assert np.std(counts, axis=0) == pytest.approx(count_noise(study.rules), rel=0.12)

    stacked, request = embedding(study, scales=(1, 1))
    site, profile = site_of(study, drawn(study, 10)), Profile(examples=300, counts=(250, 50))
    draws = [
        private_prototypes(site, stacked, request, profile, planned(study, "prototypes", seed))
        for seed in range(10)
    ]
    variances = np.var([draw["means"][-1] for draw in draws], axis=0, ddof=1).mean(axis=1)
    on_sums = PrototypeNoise.of(study.rules, request).on_sums
    assert np.sqrt(variances) == pytest.approx(on_sums / np.array(profile.counts), rel=0.1)


def test_most_absent_classes_stay_absent_and_a_rare_outcome_stays(study_of):
    def counts(classes, labels):
        names = tuple(map(str, range(classes)))
        site = made_up(study_of(), np.zeros((700, 1)), labels, input="features", classes=names)
        noisy = (allowance(2 / 20**2, seed) for seed in range(50))  # a deviation of 20
        return np.array([private_profile(site, each).counts for each in noisy])

    labels = np.repeat([0, 1], [660, 40])
    assert np.count_nonzero(counts(50, labels)[:, 2:], axis=1).mean() < 0.8
    assert counts(2, labels)[:, 1].astype(bool).mean() > 0.85


@pytest.mark.parametrize(
    ("dose", "anomaly"),
    [
        (None, ColumnAnomaly.NONE),
        (-0.1, ColumnAnomaly.MISSING),
        (np.resize([-0.1, -0.1, 1], 700), ColumnAnomaly.OFTEN_MISSING),
        (-5, ColumnAnomaly.ZERO),
        (np.linspace(4, 20, 700), ColumnAnomaly.HIGH),
        (np.linspace(-4.5, -3.5, 700), ColumnAnomaly.LOW),
    ],
)
def test_a_broken_column_shows_at_epsilon_8(study_of, dose, anomaly):
    study = study_of()
    profile = private_profile(table(study, dose), planned(study, "profile", 0))
    assert profile.oddities == (ColumnAnomaly.NONE, anomaly, ColumnAnomaly.NONE)


def test_a_shifted_column_and_dark_images_show(study_of):
    study = study_of()
    older = table(study, np.linspace(0, 2, 700))
    shifts = private_profile(older, planned(study, "profile", 0)).column_shifts
    assert [shift.steps for shift in shifts] == [0, 4, 0]
    profile = private_profile(images(study, brightness=0.3), planned(study, "profile", 0))
    assert profile.image_anomaly == ImageAnomaly.DARK


@pytest.mark.parametrize("cost", [1e-4, 1e-2])
def test_noise_alone_shows_no_fault_in_columns_or_images(study_of, cost):
    for site in (table(study_of(), rows=200), images(study_of())):
        for seed in range(30):
            profile = private_profile(site, allowance(cost, seed))
            assert not any(profile.oddities)
            assert not any(shift.steps for shift in profile.column_shifts)
            assert not profile.image_anomaly
