"""Ways for a member to cheat. Each is an `intercept` for `run_with`, given the cheat's name."""

import numpy as np
from flwr.app import Array

from fedtally.client.prototypes import embed
from fedtally.common.protocol.evaluations import MIXES
from fedtally.common.protocol.messages import arrays_of, body_of
from fedtally.common.protocol.requests import Embed
from tests.support.interception import edit


def _only(cheat, spoil):
    """Return an intercept that lets `spoil(request, arrays)` change one member's replies."""

    def intercept(name, message, answer):
        reply = answer(message)
        if name == cheat and reply.has_content() and "arrays" in reply.content:
            spoil(message, reply.content["arrays"])
        return reply

    return intercept


def prototypes_of(clean_site):
    """Send the class means of other data in place of the member's own."""

    def spoil(message, arrays):
        if "means" in arrays:
            request = body_of(message.content, Embed)
            forged = embed(clean_site, arrays_of(message.content), request)
            arrays["means"] = Array(forged["means"])

    return _only(clean_site.name, spoil)


def inflated_counts(cheat):
    """Claim ten times the examples."""

    def spoil(message, arrays):
        for key in {"examples", "counts"} & set(arrays):
            edit(key, lambda count: np.asarray(10 * count))(arrays)

    return _only(cheat, spoil)


def untrained_teacher(cheat, jitter=0.0):
    """Send the initial model back as the teacher, with noise to hide that."""
    rng = np.random.default_rng(0)

    def spoil(message, arrays):
        if message.metadata.message_type == "train.fedtally":
            for key, weights in arrays_of(message.content).items():
                noise = rng.normal(0, jitter, weights.shape)
                arrays[key] = Array(np.asarray(weights + noise, weights.dtype))

    return _only(cheat, spoil)


def running_down(cheat, teacher):
    """Judge each ensemble that lacks the cheat's teacher as badly as the starting model.

    `teacher` is its index among those that travel, which a member can tell by the weights.
    """
    of_start = {}

    def spoil(message, arrays):
        if "holdout" not in arrays:
            return
        mixes = arrays_of(message.content).get(MIXES)
        for key in list(arrays):
            rows = arrays[key].numpy().copy()
            of_start.setdefault(key, rows[0])  # the start is the first that a member judges
            if mixes is not None:
                rows[mixes[:, teacher] == 0] = of_start[key]
                arrays[key] = Array(rows)

    return _only(cheat, spoil)
