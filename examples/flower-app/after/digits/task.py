"""The model, the data and the training."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

NODES = 4


def net() -> nn.Module:
    """Return a new MLP for 8 x 8 images of digits."""
    return nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 10))


def load_part(partition: int) -> Dataset:
    """Return a node's partition of the digits, or the server's, which is the last.

    Node 0 has most of its labels wrong.
    """
    all_pixels, all_digits = load_digits(return_X_y=True)
    pixels = torch.tensor(all_pixels[partition :: NODES + 1])
    digits = torch.tensor(all_digits[partition :: NODES + 1])
    if partition == 0:
        digits = (digits + torch.arange(len(digits)) % 4) % 10
    return TensorDataset(pixels.float() / 16, digits)


def train(model: nn.Module, data: Dataset, learning_rate: float, mu: float) -> None:
    """Train the model in place for one epoch, with FedProx's proximal term of weight `mu`."""
    start = [weight.detach().clone() for weight in model.parameters()]
    optimiser = torch.optim.SGD(model.parameters(), lr=learning_rate)
    for inputs, labels in DataLoader(data, batch_size=16, shuffle=True):
        drift = sum((w - s).square().sum() for w, s in zip(model.parameters(), start, strict=True))
        loss = functional.cross_entropy(model(inputs), labels) + mu / 2 * drift
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def accuracy(model: nn.Module, data: Dataset) -> float:
    """Return the fraction of the examples that the model classifies correctly."""
    inputs, labels = data[:]
    return (model(inputs).argmax(1) == labels).float().mean().item()
