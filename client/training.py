"""Local training: plain SGD on cross-entropy."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedtally.common.compute import enter_training, seeded, shuffled_batches, to_device
from fedtally.common.datasets.examples import Examples
from fedtally.common.layers import Layers
from fedtally.common.requests import Train

# The first optimiser imports much of torch, which shouldn't count against a member's deadline.
torch.optim.SGD([torch.zeros(1)])


def fit(model: nn.Module, layers: Layers, examples: Examples, recipe: Train, seed: int) -> None:
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    device = trainable[0].device
    optimiser = torch.optim.SGD(trainable, lr=recipe.learning_rate, momentum=recipe.momentum)
    rng = np.random.default_rng(seed)
    enter_training(model, min(recipe.batch_size, len(examples)))
    with seeded(seed):
        for epoch in range(recipe.epochs):
            if epoch % recipe.restart_every == 0:
                optimiser.state.clear()
            for rows in shuffled_batches(len(examples), recipe.batch_size, rng):
                logits = layers.logits(model, to_device(examples.inputs(rows), device))
                loss = functional.cross_entropy(logits, to_device(examples.labels[rows], device))
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
