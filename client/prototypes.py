"""What a member does with the models that it is sent."""

import numpy as np

from fedtally.client.site import Site
from fedtally.common.model.compute import cpu_threads
from fedtally.common.model.inference import class_means
from fedtally.common.model.task import load_task
from fedtally.common.protocol.requests import Embed
from fedtally.common.util.arrays import Arrays


def embed(site: Site, stacked: Arrays, request: Embed) -> Arrays:
    extractors = ({key: stacked[key][n] for key in stacked} for n in range(request.extractors))
    with cpu_threads(site.threads):
        task = load_task(site.study)
        means = np.stack([class_means(task, weights, site.examples) for weights in extractors])
    counts = np.array(site.profile().counts, dtype=np.int64)
    means[:, counts == 0] = 0  # the mean of a few examples is close to a record
    return {"means": means, "counts": counts}
