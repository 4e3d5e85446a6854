"""What a member does with the models that it is sent."""

import numpy as np

from fedtally.client.site import Site
from fedtally.client.training import fit
from fedtally.common.arrays import Arrays
from fedtally.common.compute import cpu_threads
from fedtally.common.features import class_means
from fedtally.common.requests import Train
from fedtally.common.seeds import derive_seed
from fedtally.common.task import load_task, weights_of


def train(site: Site, weights: Arrays, recipe: Train) -> Arrays:
    with cpu_threads(site.threads):
        model = load_task(site.study).model(weights)
        fit(
            model, site.examples, recipe, derive_seed(recipe.seed, "train", recipe.round, site.name)
        )
        return weights_of(model)


def embed(site: Site, extractor: Arrays) -> Arrays:
    with cpu_threads(site.threads):
        means = class_means(load_task(site.study), extractor, site.examples)
    counts = np.array(site.profile().counts, dtype=np.int64)
    means[counts == 0] = 0  # the mean of a few examples is close to a record
    return {"means": means, "counts": counts}
