"""A member's local training: SGD with momentum, on cross-entropy."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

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


def train(site: Site, weights: Arrays, recipe: Train) -> Arrays:
    """Train a model from `weights` on the site's data, and return its new weights."""
    with cpu_threads(site.threads):
        task = load_task(site.study)
        model = task.model(weights)
        fit(model, task.layers, site.examples, recipe, training_seed(site, recipe))
        return weights_of(model)


def training_seed(site: Site, recipe: Train) -> int:
    """Return the seed of one member's training in one round.

    A teacher's seed leaves out the member's name, so that equal data earns equal shares.
    """
    is_teacher = recipe.round == 0
    return derive_seed(recipe.seed, "train", recipe.round, "" if is_teacher else site.name)


def fit(model: nn.Module, layers: Layers, examples: Examples, recipe: Train, seed: int) -> None:
    """Train the model in place, on its task's loss."""
    task_type = examples.spec.task_type

    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        return task_type.loss(layers.logits(model, inputs), labels)

    set_training_mode(model, min(recipe.batch_size, len(examples)))
    trainable: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
    run_sgd(trainable, loss_of, examples, recipe, seed)


def run_sgd(
    weights: list[Tensor],
    loss_of: Callable[[Tensor, Tensor], Tensor],
    examples: Examples,
    recipe: Train,
    seed: int,
) -> None:
    """Minimise `loss_of(inputs, labels)` over `weights`, in place, for the recipe's epochs."""
    optimiser = torch.optim.SGD(weights, lr=recipe.learning_rate, momentum=recipe.momentum)
    rng = np.random.default_rng(seed)
    device = weights[0].device
    with seeded(seed):
        for epoch in range(recipe.epochs):
            if epoch % recipe.restart_every == 0:
                optimiser.state.clear()  # momentum starts from rest, as in a new round
            for rows in shuffled_batches(len(examples), recipe.batch_size, rng):
                inputs = to_device(examples.inputs(rows), device)
                labels = to_device(examples.labels[rows], device)
                loss = loss_of(inputs, labels)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
