"""What a member does with the models that it is sent."""

import numpy as np

from fedtally.client.site import Site
from fedtally.client.training import fit
from fedtally.common.arrays import Arrays
from fedtally.common.compute import cpu_threads
from fedtally.common.features import class_means
from fedtally.common.requests import Embed, Train
from fedtally.common.seeds import derive_seed
from fedtally.common.task import load_task, weights_of


def seed_for(site: Site, recipe: Train) -> int:
    """A teacher doesn't depend on its member's name, so equal data earns equal shares."""
    return derive_seed(recipe.seed, "train", recipe.round, site.name if recipe.round else "")


def train(site: Site, weights: Arrays, recipe: Train) -> Arrays:
    with cpu_threads(site.threads):
        task = load_task(site.study)
        model = task.model(weights)
        fit(model, task.layers, site.examples, recipe, seed_for(site, recipe))
        return weights_of(model)


def embed(site: Site, stacked: Arrays, request: Embed) -> Arrays:
    extractors = ({key: stacked[key][n] for key in stacked} for n in range(request.extractors))
    with cpu_threads(site.threads):
        task = load_task(site.study)
        means = np.stack([class_means(task, weights, site.examples) for weights in extractors])
    counts = np.array(site.profile().counts, dtype=np.int64)
    means[:, counts == 0] = 0  # the mean of a few examples is close to a record
    return {"means": means, "counts": counts}
