"""What a member withholds: the counts and means of its small classes.

docs/security.md lists all that leaves a site. Trained weights leave as they are.
"""

import numpy as np

from fedtally.common.data.examples import ColumnAnomaly, Examples
from fedtally.common.protocol.requests import Profile
from fedtally.common.util.arrays import Arrays, Floats


def profile_of(examples: Examples, min_class_size: int) -> Profile:
    """Return what a member discloses of its data: its size, class counts and column anomalies.

    A class with fewer than `min_class_size` examples is counted as 0, and stays in the total. A
    site with fewer than that in all reports no anomalies either.
    """
    counts = examples.class_counts()
    total = int(counts.sum()) if counts.size else len(examples)
    disclosed = np.where(counts >= min_class_size, counts, 0)
    anomalies = examples.anomalies
    if total < min_class_size:
        anomalies = (ColumnAnomaly.NONE,) * len(anomalies)
    summary = examples.spec.task_type.summary(examples.labels, min_class_size)
    return Profile(
        examples=total,
        counts=tuple(disclosed.tolist()),
        oddities=anomalies,
        summary=tuple(summary.tolist()),
    )


def disclosed_prototypes(means: Floats, profile: Profile) -> Arrays:
    """Return the arrays that answer an `Embed`, with zeros for each class that is withheld.

    `means` has the shape (extractors, classes, features).
    """
    counts = np.array(profile.counts, dtype=np.int64)
    disclosed = means.copy()
    disclosed[:, counts == 0] = 0  # the mean of a few examples is close to a record
    return {"means": disclosed, "counts": counts}
