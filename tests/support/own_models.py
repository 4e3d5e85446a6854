"""A task.py with models as people write them, for six features and three classes."""

from types import SimpleNamespace

import torch
from safetensors.torch import load_file
from torch import nn


def group_norm():
    """Return a convolution with group norm, dropout and an activation that works in place."""
    return nn.Sequential(
        nn.Unflatten(1, (1, 6)),
        nn.Conv1d(1, 8, 3, padding=1),
        nn.GroupNorm(2, 8),
        nn.SiLU(inplace=True),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(48, 3),
    )


def tied():
    """Return a network in which two layers share their weights."""
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    return nn.Sequential(first, nn.LeakyReLU(0.5, inplace=True), second, nn.Tanh(), nn.Linear(6, 3))


def pretrained():
    """Return a network whose frozen body is read from a file of the study."""
    body = nn.Linear(6, 16)
    body.load_state_dict(load_file("weights/body.safetensors"))
    return nn.Sequential(body.requires_grad_(False), nn.ReLU(), nn.Linear(16, 3))


class Transformer(nn.Module):
    """A transformer with time as its first axis, and as many steps as a sample has rows."""

    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Linear(3, 16), nn.Parameter(torch.randn(2, 1, 16))
        layer = nn.TransformerEncoderLayer(16, 2, 32)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        steps = self.encoder(self.embed(x.view(-1, 2, 3)).transpose(0, 1) + self.place)
        return SimpleNamespace(logits=self.head(steps.transpose(0, 1).flatten(1)))


class Recurrent(nn.Module):
    """An LSTM over two steps of three features."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 16, batch_first=True), nn.Linear(32, 3)

    def forward(self, x):
        return self.head(self.lstm(x.view(-1, 2, 3))[0].flatten(1))


class Tokens(nn.Module):
    """A transformer for six tokens below 12, where 0 is padding."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 16), nn.Linear(16, 3)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x), src_key_padding_mask=x == 0)[:, 0])


class OneLogit(nn.Module):
    """A network for two classes, with one squeezed output."""

    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(6, 8), nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.hidden(x).relu()).squeeze()
