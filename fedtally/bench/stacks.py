"""A fast path for retraining: FedAvg on hundreds of coalitions as one stack of weights.

A small model's step is mostly overhead, which a stack shares. A stack has each parameter with a
first axis of coalitions. It is averaged where it lies, in float32, and so doesn't go through
`fedavg_round`, which would copy out every member's model in every coalition. The batches and the
optimiser are the members' own, and tests/unit/bench/test_stacks.py holds the two equal to rounding.
"""

from functools import partial
from typing import Final

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fedtally.bench.experiment import Experiment
from fedtally.client.training import Loss, minimise, recipe_loss, training_seed
from fedtally.common.model.server_optimizers import ADAPTIVE_OPTIMIZERS, ServerOptimizer
from fedtally.common.protocol.requests import Train
from fedtally.common.util.arrays import Arrays, Booleans

COALITIONS_PER_STACK: Final = 512

Stack = dict[str, Tensor]


def train_stacked(experiment: Experiment, coalitions: Booleans, seed: int) -> list[Arrays]:
    """Return each coalition's final model, from a matrix of coalitions x members."""
    task = experiment.task
    settings = experiment.settings.model_copy(update={"seed": seed})
    initial = task.initial_weights(seed, experiment.validation)
    model = task.model(initial)
    sizes = torch.tensor(coalitions * experiment.examples, dtype=torch.float32, device=task.device)
    fractions = sizes / sizes.sum(1, keepdim=True)  # coalitions x members
    stack = {k: w.detach().expand(len(coalitions), *w.shape) for k, w in model.named_parameters()}
    adaptive = ADAPTIVE_OPTIMIZERS.get(settings.training.server_optimizer)
    moments: Arrays = {}
    # Cross-entropy is a mean over examples. Another loss may set examples against each other.
    summed_loss = _summed_loss_of_each
    if task.task_type.has_classes and not settings.model.loss:
        summed_loss = _summed_mean_loss

    for round_number in range(1, settings.training.rounds + 1):
        recipe = Train.in_round(round_number, settings)
        averages = {key: _column_major(w.new_zeros(w.shape)) for key, w in stack.items()}
        for site, fraction in zip(experiment.sites, fractions.T, strict=True):
            rows = fraction.nonzero()[:, 0]  # the coalitions that this member is in
            if len(rows) == 0:
                continue
            local = {key: _column_major(w[rows]).requires_grad_() for key, w in stack.items()}
            loss = recipe_loss(recipe, site.examples, task.device, site.study.task_file)
            loss_of = partial(summed_loss, loss, model, local)
            local_seed = training_seed(site, recipe)
            minimise(list(local.values()), loss_of, site.examples, recipe, local_seed)
            for key, weights in local.items():
                weighted = weights.detach() * fraction[rows].view(-1, *[1] * (weights.ndim - 1))
                averages[key].index_add_(0, rows, weighted)
        if adaptive:
            server = adaptive(settings.training.server_learning_rate, list(stack))
            averages, moments = _server_step(server, stack, averages, moments, round_number)
        stack = averages
    return [
        initial | {key: weights[row].cpu().numpy() for key, weights in stack.items()}
        for row in range(len(coalitions))
    ]


def _summed_loss_of_each(
    loss: Loss, model: nn.Module, stack: Stack, inputs: Tensor, labels: Tensor
) -> Tensor:
    """Return the sum of the models' losses, so that each gets the gradient it would alone."""
    return torch.stack([loss(logits, labels) for logits in _logits(model, stack, inputs)]).sum()


def _summed_mean_loss(
    loss: Loss, model: nn.Module, stack: Stack, inputs: Tensor, labels: Tensor
) -> Tensor:
    """Return that sum in one call of a loss that is a mean over examples."""
    logits = _logits(model, stack, inputs)
    return len(logits) * loss(logits.flatten(0, 1), labels.repeat(len(logits)))


def _logits(model: nn.Module, stack: Stack, inputs: Tensor) -> Tensor:
    """Run every model on one batch, and return models x examples x outputs."""
    logits: Tensor = vmap(partial(functional_call, model, args=inputs))(stack)
    return logits


def _server_step(
    server: ServerOptimizer, before: Stack, averages: Stack, moments: Arrays, round_number: int
) -> tuple[Stack, Arrays]:
    """Take every coalition's step at once, which is sound since each weight steps by itself."""
    after, moments = server.step(_arrays(before), _arrays(averages), moments, round_number)
    return {key: torch.from_numpy(after[key]).to(before[key].device) for key in after}, moments


def _arrays(stack: Stack) -> Arrays:
    return {key: weights.cpu().numpy() for key, weights in stack.items()}


def _column_major(stack: Tensor) -> Tensor:
    """Lay stacked matrices out as their gradients come, which saves a copy in every step."""
    return stack.mT.contiguous().mT if stack.ndim == 3 else stack
