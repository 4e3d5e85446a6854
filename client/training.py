"""Local training: plain SGD on cross-entropy."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedtally.common.compute import enter_training, seeded, shuffled_batches, to_device
from fedtally.common.datasets.examples import Examples
from fedtally.common.layers import Layers
from fedtally.common.requests import Train

# The first optimiser imports much of torch, which shouldn't count against a member's deadline.
torch.optim.SGD([torch.zeros(1)])


def fit(model: nn.Module, layers: Layers, examples: Examples, recipe: Train, seed: int) -> None:
    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(layers.logits(model, inputs), labels)

    enter_training(model, min(recipe.batch_size, len(examples)))
    descend([w for w in model.parameters() if w.requires_grad], loss_of, examples, recipe, seed)


def descend(
    weights: list[Tensor],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    examples: Examples,
    recipe: Train,
    seed: int,
) -> None:
    optimiser = torch.optim.SGD(weights, lr=recipe.learning_rate, momentum=recipe.momentum)
    rng, device = np.random.default_rng(seed), weights[0].device
    with seeded(seed):
        for epoch in range(recipe.epochs):
            if epoch % recipe.restart_every == 0:
                optimiser.state.clear()
            for rows in shuffled_batches(len(examples), recipe.batch_size, rng):
                inputs, labels = examples.inputs(rows), examples.labels[rows]
                loss = loss_of(to_device(inputs, device), to_device(labels, device))
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
