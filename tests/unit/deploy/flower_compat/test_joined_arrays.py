"""Arrays travel as one, and arrive as they were."""

import numpy as np
import pytest
from flwr.app import Array, ConfigRecord, Error, Message
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from fedtally.common.protocol.messages import (
    TERMS,
    BadAnswerError,
    arrays_of,
    checked_arrays,
    pack,
    to_record,
)
from fedtally.common.util.arrays import layout_of
from fedtally.deploy.flower_compat.joined_arrays import JOINED, allows_joining, joined, separate
from fedtally.deploy.flower_compat.task_identity import set_task_identity

LARGE = np.arange(100_000, dtype=np.float32)
SMALL = {f"layer {9 - number}": np.full((2, number), number / 7) for number in range(10)}
MODEL = {"count": np.array(3), "large": LARGE, **SMALL}


def request_with(arrays):
    set_task_identity(task_id=1, run_id=1, node_id=1)
    return Message(pack(None, to_record(arrays)), 2, "train")


def delivered(message):
    """Return the message as Flower rebuilds it from the objects that it sends."""
    contents = {key: each.deflate() for key, each in get_all_nested_objects(message).items()}
    return inflate_object_from_contents(message.object_id, contents)


@pytest.mark.parametrize("arrays", [MODEL, SMALL, {"large": LARGE}, {"one": np.ones(1)}, {}])
@pytest.mark.parametrize("others", [[], [SMALL]])
def test_arrays_arrive_whole_and_in_their_order(arrays, others):
    request = request_with(arrays)
    arrived = delivered(joined([request, *map(request_with, others)])[0])
    separate(arrived)
    for message in (arrived, request):
        assert list(layout_of(arrays_of(message.content)).items()) == [*layout_of(arrays).items()]
        np.testing.assert_equal(arrays_of(message.content), arrays)


def test_small_arrays_are_two_objects_and_a_large_one_is_shared_between_messages():
    first, second = joined([request_with(MODEL), request_with(MODEL | {"count": np.array(4)})])
    objects = get_all_nested_objects(first)
    assert len(objects) == 3 + 2 + 2  # the message, its content and its record come first
    assert len(objects.keys() & get_all_nested_objects(second).keys()) == 2


def test_a_record_that_all_get_is_two_objects():
    request = request_with(MODEL)
    first, second = joined([request, Message(request.content, 3, "train")])
    objects = get_all_nested_objects(first)
    assert len(objects) == 3 + 2
    assert len(objects.keys() - get_all_nested_objects(second).keys()) == 1  # the message


def test_a_refusal_passes_as_it_is():
    refusal = Message(Error(7, "no"), reply_to=request_with({}))
    assert joined([refusal]) == [refusal]
    separate(refusal)
    assert refusal.error.reason == "no"


@pytest.mark.parametrize(
    "damage", ["bytes", "index", "cut short", "too long", "large array left out"]
)
def test_a_damaged_answer_is_rejected(damage):
    answer, _ = joined([request_with(MODEL), request_with(SMALL)])
    whole = answer.content["arrays"][JOINED].data
    damaged = {
        "bytes": b"\xff\xff\xff",
        "index": whole.replace(b'"count"', b"7", 1),
        "cut short": whole[:-1],
        "too long": whole + b".",
    }
    if damage in damaged:
        answer.content["arrays"][JOINED] = Array("uint8", (3,), JOINED, damaged[damage])
    else:
        del answer.content["arrays"]["large"]
    separate(answer)
    with pytest.raises(BadAnswerError):
        checked_arrays(answer.content, layout_of(MODEL))


def test_nothing_is_joined_for_a_member_that_may_run_the_first_release():
    request = request_with(MODEL)
    assert not allows_joining(request)
    for protocol, allowed in ((1, False), (2, True)):
        request.content[TERMS] = ConfigRecord({"protocol": protocol})
        assert allows_joining(request) == allowed
