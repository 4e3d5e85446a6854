"""Models that torch compiles, or can't copy, are taken as they are."""

import numpy as np
import pytest
import torch
from torch import nn

import fedtally
from tests.support.consortium import QUICK, blobs

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")


def plain():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))


def normed():
    return nn.Sequential(nn.utils.weight_norm(nn.Linear(6, 16)), nn.ReLU(), nn.Linear(16, 3))


def lazy():
    return nn.Sequential(nn.LazyLinear(16), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(3))


def compiled():
    return torch.compile(plain())


def compiled_in_place():
    model = plain()
    model.compile()
    return model


def pair(count, seed):
    return tuple(blobs(count, seed).values())


def run(model, out):
    """Return the shares, and what the trained model predicts once it is loaded back."""
    sites = {"ash": pair(60, 3), "beech": pair(90, 4)}
    report = fedtally.simulate(sites, validation=pair(90, 1), model=model, settings=QUICK, out=out)
    trained = fedtally.load_model(out / "models/all.safetensors", model)
    return [member.share for member in report.members], trained.probabilities(pair(90, 2))


@pytest.mark.parametrize("build", [normed, lazy])
def test_a_module_that_torch_cannot_copy_learns_and_is_left_as_it_was(tmp_path, build):
    torch.manual_seed(0)
    module = build()
    before = str(module.state_dict())
    _, probabilities = run(module, tmp_path)
    assert np.mean(probabilities.argmax(1) == pair(90, 2)[1]) > 0.7
    assert str(module.state_dict()) == before


@pytest.mark.slow
@pytest.mark.parametrize("build", [compiled, compiled_in_place])
def test_a_compiled_model_gives_the_plain_ones_shares_and_predictions(tmp_path, build, recwarn):
    shares, probabilities = run(build, tmp_path / "compiled")
    assert not [each for each in recwarn if "global hooks" in str(each.message)]
    expected_shares, expected_probabilities = run(plain, tmp_path / "plain")
    assert shares == expected_shares
    np.testing.assert_array_equal(probabilities, expected_probabilities)
