"""The unet preset."""

import numpy as np
import pytest
import torch

import fedtally as public
from fedtally.common.errors import InputError
from tests.support.consortium import Consortium, fedtally


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 33, 17), (1, 200, 3), (1, 1, 1, 1), (2, 3, 21, 16), (1, 19, 9, 10)]
)
def test_it_takes_any_image_or_volume_and_treats_each_example_alone(shape):
    model = public.preset("unet", shape, 3).train()
    inputs = torch.randn(2, *shape)
    logits = model(inputs)
    assert logits.shape == (2, 3, *shape[1:])
    torch.testing.assert_close(model(inputs[:1]), logits[:1], atol=1e-4, rtol=1e-4)


def test_it_refuses_rows_of_numbers():
    with pytest.raises(InputError, match="takes images or volumes"):
        public.preset("unet", (6,), 2)


def balls(count, seed):
    """Draw volumes in a CT's units, each with a ball that fills about 3 % of it."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(2, [4, 10, 10], (count, 3))[:, :, None, None, None]
    masks = np.linalg.norm(np.indices((6, 12, 12)) - centres, axis=1) < 1.8
    return {"images": rng.normal(-200 + 300 * masks, 80).astype(np.int16), "masks": masks}


@pytest.mark.slow
def test_it_learns_a_rare_foreground_in_volumes_under_the_default_recipe(tmp_path):
    made = Consortium(tmp_path)
    made.sites.mkdir()
    paths = (tmp_path / "validation.npz", made.sites / "a.npz", made.sites / "b.npz")
    for seed, path in enumerate(paths):
        np.savez(path, **balls(96, seed))
    fedtally("init", made.study, "--validation", paths[0], "--task", "segmentation")
    run = made.run(settings={"training.rounds": 20, "training.teacher-epochs": 1})
    assert run.history[-1]["score"] > 0.7
    assert fedtally("verify", run.path, "--study", made.study).exit_code == 0
