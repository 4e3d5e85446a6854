"""A fast path for retraining: FedAvg on hundreds of coalitions as one stack of weights.

Members train the stack as they do in a run (client/stacks.py). It is averaged where it lies, in
float32, and so doesn't go through `fedavg_round`, which would copy out every member's model in
every coalition. tests/unit/bench/test_stacks.py holds the two equal to rounding.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import torch

from fedtally.bench.case import Case
from fedtally.bench.experiment import Experiment
from fedtally.client.stack_trial import stacking_of
from fedtally.client.stacks import Stack, column_major, fit_stack
from fedtally.client.training import training_seed
from fedtally.common.errors import InputError
from fedtally.common.model.server_optimizers import ADAPTIVE_OPTIMIZERS, ServerOptimizer
from fedtally.common.protocol.requests import Train
from fedtally.common.util.arrays import Arrays, Booleans

COALITIONS_PER_STACK: Final = 512


def as_stacks(cases: Sequence[Case]) -> list[Case]:
    """Return the cases to be trained in stacks, or refuse a model that a member wouldn't stack."""
    experiment = Experiment(cases[0])
    task = experiment.task
    recipe = Train.in_round(1, experiment.settings)
    stacking = stacking_of(task, experiment.sites[0].examples, recipe, experiment.study.task_file)
    if stacking is None or stacking.trained_keys != dict(task.model({}).named_parameters()).keys():
        raise InputError(
            "--stack is only for a small model without BatchNorm, frozen weights or, on a CPU, "
            "convolutions. Leave it out."
        )
    return [replace(case, is_stackable=True) for case in cases]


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

    for round_number in range(1, settings.training.rounds + 1):
        recipe = Train.in_round(round_number, settings)
        averages = {key: column_major(w.new_zeros(w.shape)) for key, w in stack.items()}
        for site, fraction in zip(experiment.sites, fractions.T, strict=True):
            rows = fraction.nonzero()[:, 0]  # the coalitions that this member is in
            if len(rows) == 0:
                continue
            local = {key: weights[rows] for key, weights in stack.items()}
            seeds = [training_seed(site, recipe)]
            task_file = site.study.task_file
            local = fit_stack(model, task.layers, local, site.examples, recipe, seeds, task_file)
            for key, weights in local.items():
                weighted = weights * fraction[rows].view(-1, *[1] * (weights.ndim - 1))
                averages[key].index_add_(0, rows, weighted)
        if adaptive:
            server = adaptive(settings.training.server_learning_rate, list(stack))
            averages, moments = _server_step(server, stack, averages, moments, round_number)
        stack = averages
    return [
        initial | {key: weights[row].cpu().numpy() for key, weights in stack.items()}
        for row in range(len(coalitions))
    ]


def _server_step(
    server: ServerOptimizer, before: Stack, averages: Stack, moments: Arrays, round_number: int
) -> tuple[Stack, Arrays]:
    """Take every coalition's step at once, which is sound since each weight steps by itself."""
    after, moments = server.step(_arrays(before), _arrays(averages), moments, round_number)
    return {key: torch.from_numpy(after[key]).to(before[key].device) for key in after}, moments


def _arrays(stack: Stack) -> Arrays:
    return {key: weights.cpu().numpy() for key, weights in stack.items()}
