import pytest
import torch

from fedtally.server.evidence.amalgamation.projectors import Alignment


@pytest.mark.parametrize("shape", [(4,), (7, 4), (4, 6, 6)])
def test_a_step_touches_only_its_own_teachers_projectors(shape):
    alignment, features = Alignment(3, shape, width=2), torch.randn(5, *shape)
    gaps = alignment(alignment.student(features + 1), 1, features)
    assert gaps.shape == (5, 2)
    gaps.sum().backward()
    moved = {name for name, weight in alignment.named_parameters() if weight.grad is not None}
    assert {name.split(".")[1] for name in moved if not name.startswith("student")} == {"1"}
