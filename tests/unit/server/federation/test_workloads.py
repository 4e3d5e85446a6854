"""Many models in one message: what is sent, what comes back, and what a fault costs."""

import time
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from flwr.app import Error, Message

from fedtally.client import many_models, training
from fedtally.client.app import client_app, simulated_site
from fedtally.common.data.listing import list_sites
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import TERMS, arrays_of, body_of
from fedtally.common.protocol.requests import Train, TrainMany
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.deploy.simulation.inline import inline_grid
from fedtally.server.app import connect
from fedtally.server.federation.fedavg import Coalition
from fedtally.server.federation.federation import Federation
from fedtally.server.federation.grid import REPLY_LIFETIME_SECONDS
from tests.support.consortium import assert_same_weights
from tests.support.interception import edit

EVERYONE = {"ash": 1, "beech": 1, "cherry": 1}


@dataclass
class Members:
    """The consortium's members, with a record of what they get and a way to spoil ash's replies."""

    job: Job
    received: list = field(default_factory=list)
    limit_at_ash: int | None = None
    spoil_many_at_ash: object = None

    def __call__(self, message, context):
        site = simulated_site(self.job, context)
        self.received.append((site.name, message))
        if site.name == "ash":
            site = replace(site, max_extra_models=self.limit_at_ash)
        reply = client_app(lambda _: site)(message, context)
        if site.name == "ash" and self.spoil_many_at_ash and is_many(message):
            return self.spoil_many_at_ash(message, reply)
        return reply

    def at(self, name):
        return [message for each, message in self.received if each == name]


def is_many(message):
    return "recipes" in message.content["body"]["json"]


class Setup:
    def __init__(self, consortium, **settings):
        sites = list_sites(consortium.sites)
        study = Study.load(consortium.study, settings)
        out = consortium.root / "run"
        job = Job(study=study, members=tuple(sites), out=out, report_only=True, sites=sites)
        self.members = Members(job)
        self.federation = Federation(inline_grid(job, self.members), job)
        self.roster = self.federation.roster
        self.initial = connect(self.federation, job).initial
        self.main = Coalition(self.initial, EVERYONE)
        [self.main_alone] = self.train(self.main)

    def side(self, number, *names, **recipe):
        """Return a coalition with a model of its own."""
        model = {key: array * (1 + number / 10) for key, array in self.initial.items()}
        recipe = Train.in_round(2, self.federation.settings).model_copy(update=recipe)
        return Coalition(model, dict.fromkeys(names, 1), recipe=recipe, may_stack=True)

    def train(self, *coalitions):
        self.members.received.clear()
        return self.federation.train(coalitions, 2)

    def assert_main_is_whole(self, local_models):
        assert self.roster.failures == {}
        for name in EVERYONE:
            assert_same_weights(local_models[name], self.main_alone[name])


@pytest.fixture
def setup(consortium):
    return Setup(consortium)


def test_a_member_gets_one_message_and_each_model_comes_back_to_its_coalition(setup):
    sides = [
        setup.side(1, "ash", "beech"),
        setup.side(2, "ash", seed=5),
        setup.side(3, "ash", "beech", round=7),
    ]
    main, *local_models = setup.train(setup.main, *sides)
    assert [(name, is_many(m)) for name, m in setup.members.received] == [
        ("ash", True),
        ("beech", True),
        ("cherry", False),
    ]
    setup.assert_main_is_whole(main)
    for side, trained in zip(sides, local_models, strict=True):
        [plain] = setup.train(replace(side, may_stack=False))
        assert trained.keys() == side.weights.keys()
        for name, key in ((name, key) for name in plain for key in setup.initial):
            np.testing.assert_allclose(trained[name][key], plain[name][key], atol=1e-6, strict=True)


def test_equal_models_are_sent_once(setup):
    beside = setup.side(0, "ash", "beech", round=1)
    twins = [setup.side(1, "ash"), setup.side(1, "ash", "cherry")]
    main = replace(setup.main, recipe=beside.recipe)
    main, like_main, first, second = setup.train(main, beside, *twins)
    [to_ash], [to_beech] = setup.members.at("ash"), setup.members.at("beech")
    assert sorted(body_of(to_ash.content, TrainMany).may_stack) == [False, True]
    assert not is_many(to_beech)
    assert_same_weights(like_main["ash"], main["ash"])
    assert_same_weights(first["ash"], second["ash"])


def test_a_message_is_the_same_whichever_coalitions_its_models_are_for(setup):
    setup.train(setup.main, *(setup.side(n, "ash", "beech") for n in (1, 2, 3)))
    [first] = setup.members.at("ash")
    setup.train(
        setup.side(3, "ash"), setup.side(1, "ash", "cherry"), setup.main, setup.side(2, "ash")
    )
    [second] = setup.members.at("ash")
    assert dict(first.content.config_records) == dict(second.content.config_records)
    assert_same_weights(arrays_of(first.content), arrays_of(second.content))


@pytest.mark.parametrize(("round_number", "model"), [(1, 0), (2, 0), (2, 1)])
def test_a_round_that_is_made_up_alone_gives_the_same_bits(setup, round_number, model):
    late = setup.side(model, "ash", round=round_number)  # model 0 is the main one
    main = replace(setup.main, recipe=late.recipe)
    _, on_time, _ = setup.train(main, late, setup.side(5, "ash", seed=3))
    [made_up] = setup.train(late)
    assert_same_weights(made_up["ash"], on_time["ash"])


def test_a_model_that_diverges_costs_only_itself(setup):
    sound = setup.side(1, "ash")
    main, diverged, beside = setup.train(setup.main, setup.side(1e38, "ash"), sound)
    assert (diverged, len(setup.members.at("ash"))) == ({}, 1)
    setup.assert_main_is_whole(main)
    assert_same_weights(beside["ash"], setup.train(sound)[0]["ash"])


def test_a_stack_that_fails_is_trained_one_model_at_a_time(setup, monkeypatch):
    sides = [setup.side(number, "ash") for number in (1, 2, 3)]
    expected = setup.train(*sides)
    train_stack = many_models.train_stack

    def fussy(model, layers, starts, *rest):
        if any(np.array_equal(each["0.bias"], sides[1].model["0.bias"]) for each in starts):
            raise MemoryError
        return train_stack(model, layers, starts, *rest)

    monkeypatch.setattr(many_models, "train_stack", fussy)
    first, second, third = setup.train(*sides)
    assert (second, setup.roster.failures) == ({}, {})
    assert_same_weights(first["ash"], expected[0]["ash"])
    assert_same_weights(third["ash"], expected[2]["ash"])


def test_a_member_has_a_deadline_for_each_model(setup):
    setup.train(setup.main, setup.side(1, "ash"), setup.side(2, "ash"))
    deadlines = {name: m.content[TERMS]["deadline"] for name, m in setup.members.received}
    assert deadlines == {"ash": 3 * 3600, "beech": 3600, "cherry": 3600}
    waits = {m.metadata.ttl - REPLY_LIFETIME_SECONDS for _, m in setup.members.received}
    assert waits == {3 * 3600 + 120}


@pytest.mark.slow
def test_extra_models_that_are_late_leave_the_main_model_in_the_answer(consortium, monkeypatch):
    setup = Setup(consortium, **{"federation.deadline": 3})
    monkeypatch.setattr(many_models, "train_stack", lambda *_: time.sleep(3600))
    main, late = setup.train(setup.main, setup.side(1, "ash"))
    assert (late, len(setup.members.at("ash"))) == ({}, 1)
    setup.assert_main_is_whole(main)


def refuse(code, text=""):
    return lambda message, _reply: Message(Error(int(code), text), reply_to=message)


def send_nan(_message, reply):
    edit("0.bias", lambda array: array * np.nan)(reply.content["arrays"])
    return reply


@pytest.mark.parametrize(
    ("spoil", "limits"),
    [
        (refuse(Fault.CRASHED), {}),
        (refuse(Fault.LATE), {}),
        (send_nan, {}),
        (refuse(Fault.TOO_MANY_MODELS, "-1"), {}),
        (refuse(Fault.TOO_MANY_MODELS, "1"), {}),  # which is no fewer than it got
        (refuse(Fault.OTHER_PROTOCOL), {"ash": 0}),
        (refuse(Fault.RAISED, "BadAnswerError"), {"ash": 0}),  # as release 0.1.0 does
    ],
)
def test_a_member_that_fails_with_extra_models_is_asked_for_the_main_one(setup, spoil, limits):
    setup.members.spoil_many_at_ash = spoil
    main, side = setup.train(setup.main, setup.side(1, "ash", "beech"))
    assert [is_many(message) for message in setup.members.at("ash")] == [True, False]
    assert (list(side), setup.roster.limits) == (["beech"], limits)
    setup.assert_main_is_whole(main)


def test_a_member_that_fails_without_a_main_model_is_recorded(setup):
    setup.members.spoil_many_at_ash = refuse(Fault.CRASHED)
    assert setup.train(setup.side(1, "ash")) == [{}]
    assert setup.roster.failures["ash"].reason == "crashed"


def test_a_main_model_that_diverges_is_rejected_as_it_is_alone(setup):
    diverging = replace(setup.side(1e38, "ash"), may_stack=False)
    main, side = setup.train(diverging, setup.side(1, "ash"))
    assert (main, list(side)) == ({}, ["ash"])
    assert "sent NaN" in setup.roster.failures["ash"].reason


def test_a_member_states_its_limit_with_its_profile(setup):
    setup.members.limit_at_ash = 0
    setup.federation.fetch_profiles()
    assert (setup.roster.limits, setup.roster.failures) == ({"ash": 0}, {})


def test_a_member_refuses_more_than_its_limit_before_any_training(setup, monkeypatch):
    setup.members.limit_at_ash = 2
    sides = [setup.side(number, "ash") for number in (1, 2, 3)]
    assert all(setup.train(setup.main, *sides[:2]))
    assert setup.roster.limits == {"ash": 2}

    setup.roster.limits.clear()  # a refusal states it too
    main, *refused = setup.train(setup.main, *sides)
    assert (refused, setup.roster.limits) == ([{}] * 3, {"ash": 2})
    setup.assert_main_is_whole(main)

    # Models that are not marked for a stack count too.
    monkeypatch.setattr(training, "minimise", lambda *_: trained.append(1))
    trained = []
    setup.train(setup.main, *(replace(side, may_stack=False) for side in sides))
    assert len(trained) == len(EVERYONE)
