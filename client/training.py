"""Local training: plain SGD on cross-entropy."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedtally.client.site import Site
from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import (
    cpu_threads,
    seeded,
    set_training_mode,
    shuffled_batches,
    to_device,
)
from fedtally.common.model.layers import Layers
from fedtally.common.model.task import load_task, weights_of
from fedtally.common.protocol.requests import Train
from fedtally.common.seeds import derive_seed
from fedtally.common.util.arrays import Arrays

# The first optimiser imports much of torch, which shouldn't count against a member's deadline.
torch.optim.SGD([torch.zeros(1)])


def fit(model: nn.Module, layers: Layers, examples: Examples, recipe: Train, seed: int) -> None:
    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(layers.logits(model, inputs), labels)

    set_training_mode(model, min(recipe.batch_size, len(examples)))
    run_sgd([w for w in model.parameters() if w.requires_grad], loss_of, examples, recipe, seed)


def run_sgd(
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


def training_seed(site: Site, recipe: Train) -> int:
    """A teacher doesn't depend on its member's name, so equal data earns equal shares."""
    return derive_seed(recipe.seed, "train", recipe.round, site.name if recipe.round else "")


def train(site: Site, weights: Arrays, recipe: Train) -> Arrays:
    with cpu_threads(site.threads):
        task = load_task(site.study)
        model = task.model(weights)
        fit(model, task.layers, site.examples, recipe, training_seed(site, recipe))
        return weights_of(model)
