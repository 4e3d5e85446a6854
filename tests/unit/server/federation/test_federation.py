import pytest
from flwr.common.constant import ErrorCode

from fedtally.server.federation.fedavg import Coalition
from fedtally.server.federation.refusals import FlowerErrorCode


@pytest.mark.parametrize("code", FlowerErrorCode, ids=lambda code: code.name)
def test_the_error_codes_are_flowers(code):
    assert code == getattr(ErrorCode, code.name)


def test_a_member_that_fails_to_train_is_left_out_and_recorded(coordinator):
    federation = coordinator.federation
    [local_models] = federation.train([Coalition(coordinator.initial, {"ash": 1, "elm": 1})], 1)
    assert list(local_models) == ["ash"]
    assert federation.roster.failures["elm"].reason == "was not connected"
