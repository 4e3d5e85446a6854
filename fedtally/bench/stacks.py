"""FedAvg for many coalitions at once. A small model's step is mostly overhead, which they share."""

from functools import partial
from typing import Final

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn import functional

from fedtally.bench.case import Experiment
from fedtally.client.training import run_sgd, training_seed
from fedtally.common.protocol.requests import Train
from fedtally.common.util.arrays import Arrays, Booleans

COALITIONS_A_STACK: Final = 512


def train_stacked(experiment: Experiment, coalitions: Booleans, seed: int) -> list[Arrays]:
    """As `Experiment.fedavg` for each, to rounding: the same loop, batches and optimiser."""
    task, settings = experiment.task, experiment.settings.model_copy(update={"seed": seed})
    initial = task.initial_weights(seed, experiment.validation)
    model = task.model(initial)
    sizes = torch.tensor(coalitions * experiment.examples, dtype=torch.float32, device=task.device)
    parts = sizes / sizes.sum(1, keepdim=True)
    stack = {k: w.detach().expand(len(parts), *w.shape) for k, w in model.named_parameters()}

    for number in range(1, settings.training.rounds + 1):
        recipe = Train.in_round(number, settings)
        sums = {key: _by_columns(w.new_zeros(w.shape)) for key, w in stack.items()}
        for site, part in zip(experiment.sites, parts.T, strict=True):
            if not len(rows := part.nonzero()[:, 0]):
                continue
            own = {
                key: _by_columns(weights[rows]).requires_grad_() for key, weights in stack.items()
            }

            def loss_of(inputs: Tensor, labels: Tensor, own: dict[str, Tensor] = own) -> Tensor:
                logits = vmap(partial(functional_call, model, args=inputs))(own)
                each = labels.repeat(len(logits))
                return len(logits) * functional.cross_entropy(logits.flatten(0, 1), each)

            run_sgd(list(own.values()), loss_of, site.examples, recipe, training_seed(site, recipe))
            for key, weights in own.items():
                weighted = weights.detach() * part[rows].view(-1, *[1] * (weights.ndim - 1))
                sums[key].index_add_(0, rows, weighted)
        stack = sums
    return [
        initial | {key: weights[row].cpu().numpy() for key, weights in stack.items()}
        for row in range(len(parts))
    ]


def _by_columns(stack: Tensor) -> Tensor:
    """Matrices laid out as their gradients come, which saves a copy in every step."""
    return stack.mT.contiguous().mT if stack.ndim == 3 else stack
