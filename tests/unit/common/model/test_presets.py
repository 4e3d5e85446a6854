"""The ready-made models, and their versions."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torchvision.models import resnet18

import fedtally as public
from fedtally.common.errors import InputError
from fedtally.common.model.presets import PRESET_VERSIONS, build_preset
from fedtally.common.model.task import load_task
from fedtally.common.study.settings import PRESETS
from fedtally.common.study.study import Study
from fedtally.common.study.versions import LATEST_VERSIONS
from tests.support.consortium import Consortium, fedtally

pytestmark = pytest.mark.patient


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 8), (3, 33, 17), (4, 224, 224)])
@pytest.mark.parametrize("name", ["linear", "mlp", "cnn", "resnet18"])
def test_presets_take_any_image(name, shape):
    assert public.preset(name, shape, 7).eval()(torch.zeros(2, *shape)).shape == (2, 7)


def test_the_mlp_learns_from_features_of_any_scale(consortium):
    for path in consortium.root.rglob("*.npz"):
        data = dict(np.load(path))
        features = data["features"] * [1, 1e4, 1e-3, 50, 1, 0] + 300
        np.savez(path, features=features, labels=data["labels"])
    run = consortium.run(settings={"model.name": "mlp", "training.local-epochs": 6})
    assert run.history[-1]["accuracy"] > 0.8


@pytest.mark.slow
def test_a_trained_resnet_loads_into_torchvisions_own(tmp_path):
    rng, made = np.random.default_rng(0), Consortium(tmp_path)
    made.sites.mkdir()
    for path in (tmp_path / "validation.npz", made.sites / "a.npz", made.sites / "b.npz"):
        np.savez(path, images=rng.random((10, 3, 16, 16)), labels=np.arange(10) % 2)
    fedtally("init", made.study, "--validation", tmp_path / "validation.npz", "--model", "resnet18")
    brief = {"training.rounds": 1, "training.teacher-epochs": 1, "amalgamation.min-steps": 1}
    run = made.run(
        settings=brief
        | {"amalgamation.learning-rate": 1e-4, "model.taps": '["layer1", "layer4.1.bn2"]'}
    )
    weights = load_file(run.path / "models/all.safetensors")
    resnet18(num_classes=2).load_state_dict(weights)
    torch.testing.assert_close(weights["bn1.num_batches_tracked"], torch.tensor(1))


def test_every_version_up_to_the_latest_is_kept():
    latest = LATEST_VERSIONS["presets"]
    assert list(PRESET_VERSIONS) == list(range(1, latest + 1))
    assert tuple(PRESET_VERSIONS[latest]) == PRESETS
    with pytest.raises(InputError, match="needs a newer fedtally"):
        build_preset("mlp", (6,), 3, latest + 1)


def test_a_study_gets_the_version_that_it_names(consortium, monkeypatch):
    monkeypatch.setitem(PRESET_VERSIONS, 2, {"mlp": lambda _, classes: torch.nn.Linear(6, classes)})
    monkeypatch.setitem(LATEST_VERSIONS, "presets", 2)
    widths = []
    for version in (1, 2):
        study = Study.load(consortium.study, {"model.name": "mlp", "versions.presets": version})
        widths.append(load_task(study).layers.feature_width)
    assert widths == [64, 6]
