"""Federated training as plain torch, on whole batches, for the recipes to be held against."""

import runpy
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from fedtally.bench.local_trainer import LocalTrainer
from fedtally.client.site import Site
from fedtally.common.data.listing import list_sites
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study

SMOOTHED_LOSS = """
def smoothed(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets, label_smoothing=0.3)
"""


@dataclass(frozen=True)
class PlainRecipe:
    """A recipe that can train by itself, and can be given to fedtally as settings."""

    rounds: int = 3
    local_epochs: int = 2
    optimizer: str = "sgd"
    learning_rate: float = 0.05
    weight_decay: float = 0.0
    schedule: str = "constant"
    class_weights: str = "none"
    proximal: float = 0.0
    server_optimizer: str = "average"
    server_learning_rate: float = 0.01
    loss: str = ""

    @property
    def settings(self):
        """The recipe by dotted keys. With one batch an epoch, the order can't matter."""
        settings = {f"training.{key.replace('_', '-')}": x for key, x in vars(self).items()}
        settings["model.loss"] = settings.pop("training.loss")
        return settings | {"training.batch-size": 1000, "training.momentum": 0.5}

    def train(self, consortium, names, initial):
        """Return the model that these members reach together, weighted by their sizes."""
        sites = [np.load(consortium.sites / f"{name}.npz") for name in names]
        sizes = np.array([len(site["labels"]) for site in sites])
        model = {key: torch.tensor(array) for key, array in initial.items()}
        first = {key: torch.zeros_like(weight) for key, weight in model.items()}
        second = dict(first)
        for number, rate in enumerate(self._learning_rates(), start=1):
            trained = [self._train_one(consortium, site, model, rate) for site in sites]
            for key, weight in model.items():
                mean = sum(
                    each[key] * p for each, p in zip(trained, sizes / sizes.sum(), strict=True)
                )
                if self.server_optimizer == "average":
                    model[key] = mean
                    continue
                update = mean - weight
                first[key] = 0.9 * first[key] + 0.1 * update
                size = self.server_learning_rate
                if self.server_optimizer == "adam":
                    second[key] = 0.99 * second[key] + 0.01 * update**2
                    size *= (1 - 0.99 ** (number + 1)) ** 0.5 / (1 - 0.9 ** (number + 1))
                else:
                    second[key] = second[key] - 0.01 * update**2 * (second[key] - update**2).sign()
                model[key] = weight + size * first[key] / (second[key].sqrt() + 1e-3)
        return {key: weight.numpy() for key, weight in model.items()}

    def _learning_rates(self):
        optimiser = torch.optim.SGD([torch.zeros(1)], self.learning_rate)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.rounds)
        for _ in range(self.rounds):
            yield optimiser.param_groups[0]["lr"]
            if self.schedule == "cosine":
                optimiser.step()
                scheduler.step()

    def _train_one(self, consortium, site, start, rate):
        model = runpy.run_path(consortium.study / "task.py")["net"]()
        model.load_state_dict(start)
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
        options = {"momentum": 0.5} if self.optimizer == "sgd" else {}
        optimiser = kind[self.optimizer](
            model.parameters(), lr=rate, weight_decay=self.weight_decay, **options
        )
        labels = site["labels"]
        class_weights = torch.ones(3)
        if self.class_weights == "balanced":
            present = np.unique(labels)
            balanced = compute_class_weight("balanced", classes=present, y=labels)
            class_weights[present] = torch.tensor(balanced).float()
        for _ in range(self.local_epochs):
            optimiser.zero_grad()
            functional.cross_entropy(
                model(torch.tensor(site["features"])),
                torch.tensor(labels),
                class_weights,
                label_smoothing=0.3 if self.loss else 0,
            ).backward()
            for key, weight in model.named_parameters():
                weight.grad += self.proximal * (weight.detach() - start[key])
            optimiser.step()
        return model.state_dict()


def local_trainer(consortium, settings):
    """Return a trainer of the members under these settings, and the initial model.

    The members hold the agreed study, so the settings reach them only in their requests.
    """
    agreed = Study.load(consortium.study)
    paths = list_sites(consortium.sites)
    sites = {name: Site(name, agreed, "", path) for name, path in paths.items()}
    trainer = LocalTrainer(sites, Study.load(consortium.study, settings).settings)
    return trainer, load_task(agreed).initial_weights(0, agreed.validation_set())
