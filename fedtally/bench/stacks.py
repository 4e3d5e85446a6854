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
from torch.nn import functional

from fedtally.bench.experiment import Experiment
from fedtally.client.training import run_sgd, training_seed
from fedtally.common.protocol.requests import Train
from fedtally.common.util.arrays import Arrays, Booleans

COALITIONS_PER_STACK: Final = 512


def train_stacked(experiment: Experiment, coalitions: Booleans, seed: int) -> list[Arrays]:
    """Return each coalition's final model, from a matrix of coalitions x members."""
    task = experiment.task
    settings = experiment.settings.model_copy(update={"seed": seed})
    initial = task.initial_weights(seed, experiment.validation)
    model = task.model(initial)
    sizes = torch.tensor(coalitions * experiment.examples, dtype=torch.float32, device=task.device)
    fractions = sizes / sizes.sum(1, keepdim=True)  # coalitions x members
    stack = {k: w.detach().expand(len(coalitions), *w.shape) for k, w in model.named_parameters()}

    for round_number in range(1, settings.training.rounds + 1):
        recipe = Train.in_round(round_number, settings)
        averages = {key: _column_major(w.new_zeros(w.shape)) for key, w in stack.items()}
        for site, fraction in zip(experiment.sites, fractions.T, strict=True):
            rows = fraction.nonzero()[:, 0]  # the coalitions that this member is in
            if len(rows) == 0:
                continue
            local = {key: _column_major(w[rows]).requires_grad_() for key, w in stack.items()}
            loss_of = partial(_summed_loss, model, local)
            local_seed = training_seed(site, recipe)
            run_sgd(list(local.values()), loss_of, site.examples, recipe, local_seed)
            for key, weights in local.items():
                weighted = weights.detach() * fraction[rows].view(-1, *[1] * (weights.ndim - 1))
                averages[key].index_add_(0, rows, weighted)
        stack = averages
    return [
        initial | {key: weights[row].cpu().numpy() for key, weights in stack.items()}
        for row in range(len(coalitions))
    ]


def _summed_loss(
    model: nn.Module, stack: dict[str, Tensor], inputs: Tensor, labels: Tensor
) -> Tensor:
    """Return the sum of the models' mean losses, so that each gets the gradient it would alone."""
    logits = vmap(partial(functional_call, model, args=inputs))(stack)  # models x batch x classes
    return len(logits) * functional.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)))


def _column_major(stack: Tensor) -> Tensor:
    """Lay stacked matrices out as their gradients come, which saves a copy in every step."""
    return stack.mT.contiguous().mT if stack.ndim == 3 else stack
