"""The requests that release 0.1.0 sent in round one. It stored its rules, and not the requests.

This is a record of that release, so it uses none of today's requests and must never change.
"""

import math
from collections.abc import Mapping
from typing import Any

from fedtally.common.protocol.receipts import RequestsSent


def first_release_requests(rules: Mapping[str, Any], examples: int) -> RequestsSent:
    """Return what 0.1.0 asked, under these rules, of a member with this many examples."""
    requests: RequestsSent = {"counts": {}}
    if rules["valuation.method"] != "space-avg":
        requests["teacher"] = _teacher_request(rules, examples)
    requests["prototypes"] = {"extractors": 2, "round": 0}
    return requests


def _teacher_request(rules: Mapping[str, Any], examples: int) -> dict[str, Any]:
    batch_size = rules["training.batch-size"]
    local_epochs = rules["training.local-epochs"]
    most_epochs = max(10, 2000 // math.ceil(examples / batch_size))
    default_epochs = min(rules["training.rounds"] * local_epochs, most_epochs)
    return {
        "seed": rules["seed"],
        "round": 0,
        "epochs": rules["training.teacher-epochs"] or default_epochs,
        "restart_every": local_epochs,
        "batch_size": batch_size,
        "learning_rate": rules["training.learning-rate"],
        "momentum": rules["training.momentum"],
    }
