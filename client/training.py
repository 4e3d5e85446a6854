"""A member's local training, under the recipe in its request. See docs/recipes.md."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVarTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import vmap

from fedtally.client.site import Site
from fedtally.client.thinning import TailMean, thinned_epochs
from fedtally.common.data.examples import Examples
from fedtally.common.model.compute import (
    cpu_threads,
    seeded,
    set_training_mode,
    shuffled_batches,
    to_device,
)
from fedtally.common.model.layers import Layers
from fedtally.common.model.losses import own_loss_arguments
from fedtally.common.model.server_optimizers import ADAPTIVE_OPTIMIZERS
from fedtally.common.model.task import load_task
from fedtally.common.model.weights import weights_of
from fedtally.common.protocol.requests import Train
from fedtally.common.seeds import derive_seed
from fedtally.common.study.task_file import TaskFile
from fedtally.common.tasks.regression import Regression
from fedtally.common.tasks.task_type import TaskType
from fedtally.common.util.arrays import Arrays, Floats, Integers

# The first optimiser imports much of torch, which shouldn't count against a member's deadline.
torch.optim.SGD([torch.zeros(1)])

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch's outputs and targets to the number to minimise."""
Batch = tuple[Tensor, Tensor]
"""Inputs and labels, on the model's device."""
_Parts = TypeVarTuple("_Parts")


def train(site: Site, weights: Arrays, recipe: Train) -> Arrays:
    """Train a model from `weights` on the site's data, and return its new weights."""
    with cpu_threads(site.threads):
        task = load_task(site.study)
        model = task.model(weights)
        seed = training_seed(site, recipe)
        fit(model, task.layers, site.examples, recipe, seed, site.study.task_file)
        return weights_of(model)


def training_seed(site: Site, recipe: Train) -> int:
    """Return the seed of one member's training in one round.

    A teacher's seed leaves out the member's name, so that equal data earns equal shares.
    """
    return derive_seed(recipe.seed, "train", recipe.round, "" if recipe.is_teacher else site.name)


def fit(
    model: nn.Module,
    layers: Layers,
    examples: Examples,
    recipe: Train,
    seed: int,
    task_file: TaskFile | None = None,
) -> None:
    """Train the model in place. `task_file` is needed if the recipe names a loss."""
    trainable: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
    device = trainable[0].device
    loss = loss_on(examples, recipe, device, task_file)
    rng = np.random.default_rng(seed)

    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        return loss(layers.logits(model, inputs), labels)

    def batches_of(epoch: list[Integers]) -> Iterator[Batch]:
        for rows in epoch:
            yield to_device(examples.inputs(rows), device), to_device(examples.labels[rows], device)

    set_training_mode(model, min(recipe.batch_size, len(examples)))
    shuffled = partial(shuffled_batches, len(examples), recipe.batch_size, rng)
    if recipe.thinning == 1:
        minimise(trainable, loss_of, lambda: batches_of(shuffled()), recipe, seed)
        return
    steps = len(shuffled())
    epochs = thinned_epochs(len(examples), steps, recipe.thinning, rng)
    tail = TailMean(trainable, steps * recipe.epochs)
    minimise(trainable, loss_of, lambda: batches_of(next(epochs)), recipe, seed, tail.note_step)
    tail.apply()


def loss_on(
    examples: Examples, recipe: Train, device: torch.device, task_file: TaskFile | None
) -> Loss:
    """Return the recipe's loss, with any class weights from these examples' own counts."""
    task_type = examples.spec.task_type
    class_weights = partial(task_type.class_weights, examples.labels)
    return recipe_loss(recipe, task_type, class_weights, device, task_file)


def recipe_loss(
    recipe: Train,
    task_type: TaskType,
    class_weights: Callable[[], Floats],
    device: torch.device,
    task_file: TaskFile | None,
) -> Loss:
    """Return the user's own loss, or else the task's, with any weights for a member's classes."""
    if recipe.loss:
        if task_file is None:
            raise ValueError(f"the loss {recipe.loss} needs its task.py")
        own_loss = partial(task_file.call, recipe.loss)
        return lambda outputs, targets: own_loss(*own_loss_arguments(task_type, outputs, targets))
    if recipe.class_weights == "balanced":
        weights = to_device(class_weights().astype(np.float32), device)
        return partial(task_type.loss, class_weights=weights)
    return task_type.loss


def sum_of_losses(recipe: Train, task_type: TaskType) -> Callable[[Loss, Tensor, Tensor], Tensor]:
    """Return the quickest way to add up a loss over batches that lie along a first axis."""
    if recipe.loss:  # the user's may not go through vmap
        return _summed_loss_of_each
    is_mean = task_type.has_classes or isinstance(task_type, Regression)
    return _summed_mean_loss if is_mean else _summed_mapped_loss


def _summed_loss_of_each(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the sum of the batches' losses, so that each gets the gradient it would alone."""
    return torch.stack([loss(*own) for own in zip(logits, labels, strict=True)]).sum()


def _summed_mapped_loss(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    """Return that sum in one call of a loss that goes through `vmap`."""
    losses: Tensor = vmap(loss)(logits, labels)
    return losses.sum()


def _summed_mean_loss(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    """Return that sum in one call of a loss that is a mean over examples."""
    return len(logits) * loss(logits.flatten(0, 1), labels.flatten(0, 1))


def minimise(
    weights: list[Tensor],
    loss_of: Callable[[*_Parts], Tensor],
    epoch: Callable[[], Iterable[tuple[*_Parts]]],
    recipe: Train,
    seed: int,
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Minimise `loss_of(*batch)` over `weights`, in place, for the recipe's rounds.

    `epoch` returns the next epoch's batches, and `seed` is for dropout and the like. Only a teacher
    has more than one round, and it takes the server's step after each.
    """
    takes_server_step = recipe.is_teacher and recipe.server_optimizer in ADAPTIVE_OPTIMIZERS
    moments: Arrays = {}
    with seeded(seed):
        for local_round in recipe.local_rounds():
            optimiser = _optimiser(weights, recipe, local_round.learning_rate)
            needs_start = takes_server_step or recipe.proximal > 0
            start = [weight.detach().clone() for weight in weights] if needs_start else []
            for _ in range(local_round.epochs):
                for batch in epoch():
                    loss = loss_of(*batch)
                    if recipe.proximal > 0:
                        loss = loss + recipe.proximal / 2 * _squared_distance(weights, start)
                    for weight in weights:  # `zero_grad` takes a twentieth of a small model's step
                        weight.grad = None
                    loss.backward()
                    optimiser.step()
                    after_step()
            if takes_server_step:
                moments = _server_step(weights, start, moments, recipe, local_round.number)


def _optimiser(weights: list[Tensor], recipe: Train, learning_rate: float) -> torch.optim.Optimizer:
    decay = recipe.weight_decay
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(weights, learning_rate, momentum=recipe.momentum, weight_decay=decay)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(weights, learning_rate, weight_decay=decay)


def _squared_distance(weights: list[Tensor], start: list[Tensor]) -> Tensor:
    pairs = zip(weights, start, strict=True)
    return torch.stack([(now - before).square().sum() for now, before in pairs]).sum()


def _server_step(
    weights: list[Tensor], start: list[Tensor], moments: Arrays, recipe: Train, round_number: int
) -> Arrays:
    """Move the weights to where a coordinator with no other member would put them.

    Returns the server optimiser's new moments.
    """
    before = {str(index): weight.cpu().numpy() for index, weight in enumerate(start)}
    trained = {str(index): weight.detach().cpu().numpy() for index, weight in enumerate(weights)}
    server = ADAPTIVE_OPTIMIZERS[recipe.server_optimizer](recipe.server_learning_rate, list(before))
    after, moments = server.step(before, trained, moments, round_number)
    for weight, array in zip(weights, after.values(), strict=True):
        weight.detach().copy_(torch.from_numpy(array))
    return moments
