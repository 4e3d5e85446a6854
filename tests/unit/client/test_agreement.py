"""A member that holds to its study, asked one request at a time."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from fedtally.client.answered import ANSWERED_FILE, Answered, Item, TooManyError
from fedtally.client.site import Site
from fedtally.common.errors import InputError, NewerFormatError
from fedtally.common.model.task import load_task
from fedtally.common.protocol.evaluations import MIXES
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.many_models import joined
from fedtally.common.protocol.requests import (
    Embed,
    Evaluate,
    Personalise,
    ProfileQuery,
    Train,
    TrainMany,
)
from fedtally.common.seeds import derive_seed
from fedtally.common.study.study import Study
from fedtally.deploy.services.own_options import OwnOptions
from fedtally.deploy.services.remaining import describe_agreement
from fedtally.server.federation.departures import changes_needing_consent
from fedtally.server.federation.refusals import failure_of
from tests.support.messages import ask

AGREED = {
    "privacy.max-runs": 2,
    "data.holdout": 0.3,
    "training.personal-epochs": 1,
    "training.teacher-epochs": 1,
    "valuation.retrain": 1,
}


def held_site(consortium, settings=()):
    consortium.agree(AGREED | dict(settings))
    study = Study.load(consortium.study)
    site = Site("beech", study, study.digest, consortium.sites / "beech.npz")
    return OwnOptions(threads=1).applied_to(replace(site, records=consortium.root / "records"))


@pytest.fixture
def site(consortium):
    return held_site(consortium)


def models(site, count):
    task = load_task(site.study)
    return [task.initial_weights(seed, None) for seed in range(count)]


def outcome(site, request, arrays=None, **terms):
    reply = ask(site, request, arrays=arrays, **terms)
    return (reply.error.code, reply.error.reason) if reply.has_error() else "answered"


def judging(count, metric="accuracy"):
    return Evaluate(models=count, metric=metric, foreign=False, receipted=False)


OTHER_VALUES = {
    "seed": 1,
    "round": 4,
    "epochs": 2,
    "restart_every": 2,
    "batch_size": 1,
    "learning_rate": 0.051,
    "momentum": 0.0,
    "optimizer": "adam",
    "weight_decay": 0.1,
    "cosine_rounds": 3,
    "class_weights": "balanced",
    "proximal": 0.1,
    "loss": "task:net",
    "server_optimizer": "yogi",
    "server_learning_rate": 1.0,
    "thinning": 2,
}


def test_every_field_of_a_recipe_is_held_in_every_request_that_has_one(site):
    assert OTHER_VALUES.keys() == Train.model_fields.keys()
    settings = site.study.settings
    usual, personal = Train.in_round(1, settings), Personalise.of(settings)
    for field, value in OTHER_VALUES.items():
        other = usual.model_copy(update={field: value})
        requests = [
            other,
            Train.for_teacher(63, settings).model_copy(update={field: value}),
            TrainMany(recipes=(usual, other), may_stack=(False, True)),
            Personalise(
                recipe=personal.recipe.model_copy(update={field: value}), metric=personal.metric
            ),
        ]
        assert [outcome(site, each) for each in requests] == [(Fault.OTHER_RECIPE, field)] * 4
    assert Answered(site.records, site.pinned_hash).counts() == {}


def test_other_requests_are_held_too(site):
    personal = Personalise.of(site.study.settings)
    refused = [
        (judging(1, "log-loss"), "metric"),
        (personal.model_copy(update={"metric": "log-loss"}), "metric"),
        (Embed(extractors=3), "extractors"),
        (Embed(extractors=1, round=-1), "round"),
        (Train.in_round(-1, site.study.settings), "round"),
    ]
    for request, field in refused:
        assert outcome(site, request) == (Fault.OTHER_RECIPE, field)
    dynamic = Embed(extractors=1, round=2)
    assert outcome(site, dynamic) == (Fault.TOO_MANY_REQUESTS, "prototypes")


def test_declaring_a_change_does_not_help_and_both_ends_say_what_differed(site, caplog):
    [model] = models(site, 1)
    faster = Train.in_round(1, site.study.settings).model_copy(update={"learning_rate": 0.5})
    reply = ask(site, faster, arrays=model, changes='{"training.learning-rate": 0.5}')
    assert "learning_rate is 0.5, and the study's is 0.05. To agree to it" in caplog.text
    assert failure_of(reply.error).reason == (
        "refused a change to the study's learning rate. That takes `fedtally propose`, or "
        "--allow-changes in its kit"
    )
    assert outcome(OwnOptions(allows_changes=True).applied_to(site), faster, model) == "answered"


def test_a_members_own_text_is_not_repeated(site):
    reply = ask(site, Embed(extractors=3))
    reply.error._reason = "<script>"
    assert reply.error.reason == "<script>"
    assert "a change to the study's recipe." in failure_of(reply.error).reason


@pytest.mark.parametrize(
    ("settings", "option", "allows"),
    [
        ({}, None, False),
        ({}, True, True),
        ({"privacy.fixed-recipe": False}, None, True),
        ({"privacy.fixed-recipe": False}, False, False),
        ({"privacy.fixed-recipe": False, "privacy.epsilon": 3}, None, False),
    ],
)
def test_the_kit_decides_and_otherwise_the_study(site, settings, option, allows):
    site = replace(site, study=Study.load(site.study.folder, settings))
    assert OwnOptions(allows_changes=option).applied_to(site).allows_changes == allows


def test_the_teacher_goes_by_the_size_that_was_disclosed(consortium):
    recipe = {"training.batch-size": 1, "training.rounds": 100, "training.teacher-epochs": None}
    site = held_site(consortium, recipe)
    Answered(site.records, site.pinned_hash).note_size(10**6)
    assert outcome(site, ProfileQuery()) == "answered"
    assert Answered(site.records, site.pinned_hash).size() == 63
    # 2,000 steps are 31 epochs of 63 examples, and 30 of 65.
    refused = outcome(site, Train.for_teacher(65, site.study.settings))
    assert refused == (Fault.OTHER_RECIPE, "epochs")
    outcome(site, Train.for_teacher(63, site.study.settings))
    assert Answered(site.records, site.pinned_hash).counts() == {("teacher", 0): 1}


def test_a_repeat_is_free_and_a_third_teacher_is_refused_in_two_runs(site):
    request = Train.for_teacher(63, site.study.settings)
    first, second, third = models(site, 3)
    outcomes = [outcome(site, request, model) for model in (first, first, second, third, first)]
    assert outcomes == [*["answered"] * 3, (Fault.TOO_MANY_REQUESTS, "teacher"), "answered"]
    used_up = "It has had all the teachers to train that the study covers."
    assert describe_agreement(site, site.records).endswith(used_up)


def test_coalitions_are_counted_one_by_one_and_leave_room_for_the_main_model(site):
    usual = Train.in_round(1, site.study.settings)
    repeat = usual.model_copy(update={"seed": derive_seed(0, "repeat", 2)})
    main, first, second, third = models(site, 4)

    def together(*extra):
        recipes = (usual, *[repeat] * len(extra))
        request = TrainMany(recipes=recipes, may_stack=(False, *[True] * len(extra)))
        return outcome(site, request, joined([main, *extra]))

    assert together(first, second, third) == (Fault.TOO_MANY_REQUESTS, "extra")
    assert [together(first), together(second, first)] == ["answered"] * 2
    assert together(third) == (Fault.TOO_MANY_REQUESTS, "extra")
    assert outcome(site, usual, main) == "answered"
    assert Answered(site.records, site.pinned_hash).counts() == {("main", 1): 1, ("extra", 1): 2}
    beyond = usual.model_copy(update={"seed": derive_seed(0, "repeat", 3)})
    assert outcome(site, beyond, main) == (Fault.OTHER_RECIPE, "seed")


def test_each_mix_counts_as_a_model_to_judge(site):
    pair = joined(models(site, 2))
    mixes = np.column_stack([np.ones(25), np.arange(25.0)])
    assert outcome(site, judging(2), pair) == "answered"
    # Two runs of 12 models and one coalition make 26.
    refused = outcome(site, judging(2), pair | {MIXES: mixes})
    assert refused == (Fault.TOO_MANY_REQUESTS, "judging")
    assert outcome(site, judging(2), pair | {MIXES: mixes[:24]}) == "answered"


def test_a_request_that_fails_has_been_counted(site):
    request = Personalise.of(site.study.settings)
    outcomes = [outcome(site, request, {"x": np.zeros(size)})[0] for size in (1, 2, 3)]
    assert Fault.TOO_MANY_REQUESTS not in outcomes[:2]
    assert outcomes[2] == Fault.TOO_MANY_REQUESTS


def test_each_study_has_its_own_count_which_lasts(tmp_path):
    def add(study, digest):
        Answered(tmp_path, study).add([Item("teacher", 0, digest)], lambda *_: 1)

    add("old", "a")
    add("new", "b")
    with pytest.raises(TooManyError):
        add("old", "b")


def test_a_damaged_or_newer_count_is_never_taken_for_none(tmp_path):
    answered = Answered(tmp_path, "study")
    with closing(sqlite3.connect(tmp_path / ANSWERED_FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(NewerFormatError):
        answered.counts()
    (tmp_path / ANSWERED_FILE).write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="Restore it"):
        answered.counts()


@pytest.mark.parametrize(
    ("key", "value", "before_round_one", "after_it"),
    [
        ("seed", 1, True, True),
        ("training.learning-rate", 0.1, True, True),
        ("training.rounds", 4, True, True),
        ("training.rounds", 2, False, False),
        ("training.teacher-epochs", 2, True, False),
        ("training.personal-epochs", 2, True, True),
        ("training.personal-epochs", 0, False, False),
        ("training.weights", "dynamic", True, True),
        ("training.weights", "static", False, False),
        ("training.groups", "each", False, False),
        ("valuation.metric", "log-loss", True, True),
        ("valuation.retrain", 2, False, False),
        ("valuation.retrain", 3, True, True),
        ("settlement.base-fee", 5, False, False),
    ],
)
def test_the_coordinator_knows_what_would_be_refused(site, key, value, before_round_one, after_it):
    study = Study.load(site.study.folder, {key: value, "groups.member-cost": 1})
    for has_evidence, is_refused in ((False, before_round_one), (True, after_it)):
        keys = [change.key for change in changes_needing_consent(study, 3, has_evidence)]
        assert keys == ([key] if is_refused else [])


@pytest.mark.parametrize("has_space", [False, True])
def test_only_turning_space_on_needs_consent(consortium, has_space):
    consortium.agree(AGREED | {"valuation.space": has_space, "privacy.fixed-recipe": True})
    study = Study.load(consortium.study, {"valuation.space": not has_space})
    keys = [change.key for change in changes_needing_consent(study, 3, has_evidence=False)]
    assert keys == ([] if has_space else ["valuation.space"])
