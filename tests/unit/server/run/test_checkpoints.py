import numpy as np
import pytest

from fedtally.common.errors import InputError, NewerFormatError
from fedtally.server.results.schema import RoundResult
from fedtally.server.run.checkpoints import latest_checkpoint, save_checkpoint
from fedtally.server.training.state import RunState
from tests.support.consortium import assert_same_weights

RESULT = RoundResult(round=1, group="all", accuracy=0.75, loss=0.5, weights={"a/b": 1}, missed={})
MODEL = {"head/weight": np.arange(1, 10_001, dtype=np.float32), "steps": np.array(3)}


@pytest.fixture
def saved(tmp_path):
    save_checkpoint(tmp_path, RunState(1, {"all": MODEL}, {"a/b": np.ones(4)}, (RESULT,)))
    return tmp_path / "round-000001.safetensors"


def test_a_checkpoint_reads_back_and_replaces_the_one_before(saved, tmp_path):
    state = latest_checkpoint(tmp_path).state
    assert (state.round, state.history) == (1, (RESULT,))
    assert_same_weights(state.models["all"], MODEL)
    assert_same_weights(state.updates, {"a/b": np.ones(4)})
    save_checkpoint(tmp_path, RunState(2, state.models))
    assert [path.name for path in tmp_path.iterdir()] == ["round-000002.safetensors"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:8_000] + bytes(16_384) + content[24_384:],
        lambda content: content[:-1],
        lambda content: content.replace(b"0.75", b"0.95"),
    ],
)
def test_a_damaged_checkpoint_is_refused(saved, tmp_path, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(InputError, match=f"{saved.name}: this is missing, damaged or altered"):
        latest_checkpoint(tmp_path)


def test_a_later_format_asks_for_an_upgrade(saved, tmp_path):
    saved.write_bytes(saved.read_bytes().replace(b'format\\": 2', b'format\\": 3'))
    with pytest.raises(NewerFormatError):
        latest_checkpoint(tmp_path)
