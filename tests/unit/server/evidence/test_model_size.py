"""The operations that `auto` goes by, against counts worked by hand."""

import pytest
import torch

from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.server.evidence.model_size import size_of_model

# An example's 6 features are read as 3 steps of 2.
TASK = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.ones(5, 2))
        self.body = {body}
        self.head = nn.Linear(2, 3)

    def forward(self, x):
        x = x.view(-1, 3, 2)
        return self.head(({steps}).mean(1))

def net():
    return Net()
"""
HEAD = 2 * 3


@pytest.mark.parametrize(
    ("body", "steps", "products"),
    [
        # Four gates, from the input and from the state.
        ("nn.LSTM(2, 2, batch_first=True)", "self.body(x)[0]", 3 * 4 * (2 * 2 + 2 * 2)),
        # Four projections, the attention's two products, and two layers of width 8.
        (
            "nn.TransformerEncoderLayer(2, 2, 8, batch_first=True)",
            "self.body(x)",
            3 * (4 * 2 * 2 + 2 * 3 * 2 + 2 * 2 * 8),
        ),
        ("nn.Linear(2, 2)", "x + self.body(self.positions[:3].expand_as(x))", 3 * 2 * 2),
    ],
)
def test_recurrence_attention_and_learned_inputs_are_counted(consortium, body, steps, products):
    consortium.write_task(TASK.format(body=body, steps=steps))
    size = size_of_model(load_task(Study.load(consortium.study)))
    assert size.operations == 2 * (products + HEAD)
    assert torch.backends.mha.get_fastpath_enabled()
    assert torch.backends.mkldnn.enabled
