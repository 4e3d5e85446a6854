"""A small run with holdouts and measured shares, and its report blown up to many members."""

import numpy as np

from fedtally.server.results.schema import Report
from tests.support.consortium import fedtally
from tests.support.judges import add_judge, judging_consortium

ODD = "<b>$7^$</b></svg>"
RULES = {
    "valuation.retrain": 4,
    "valuation.metric": "auroc",
    "settlement.currency": "EUR",
    "settlement.point-price": 250,
}


def measured_run(root):
    """Return a settled run with no validation set, and what `simulate` and `settle` showed."""
    made = judging_consortium(root, "--set", 'owners={"Chain 24"=["ash", "cherry"]}')
    add_judge(made, "dogwood", 50, 9, holdout=2)
    ran = made.attempt(settings=RULES)
    settled = fedtally("settle", root / "run", "--pool", "100000", "--cost", "9000")
    assert (ran.exit_code, settled.exit_code) == (0, 0), ran.output + settled.output
    return root / "run", ran.stdout, settled.stdout


def crowded(report, members, trainings):
    """Return a report like `report`, with copies of its first member and made-up scores."""
    rng = np.random.default_rng(0)
    names = [ODD, *(f"General Hospital {number}" for number in range(1, members))]
    data = report.model_dump(mode="json")
    first = data["members"][0] | {"group": "group-1", "owner": None}

    def some():
        return [ODD, *(name for name in names[1:] if rng.random() < 0.5)]

    def scores():
        return rng.uniform(0.5, 1, members).tolist()

    data["members"] = [
        first | {"name": name, "statement": f"statements/{row}.html", "share": 1 / members}
        for row, name in enumerate(names)
    ]
    data |= {"owners": [], "judges": names}
    data["groups"] = [data["groups"][0] | {"members": names, "separation": None}]
    data["cross_site"] = {
        "sites": names,
        "models": [
            *({"kind": "teacher", "members": [name], "scores": scores()} for name in names),
            {"kind": "final", "members": names, "scores": scores()},
        ],
    }
    for result in data["training"]["history"]:
        result["own_scores"] = dict(zip(names, scores(), strict=True))
    forecasts = rng.uniform(0.6, 0.9, trainings)
    data["retraining"] |= {
        "round_one_shares": dict.fromkeys(names, 1 / members),
        "trainings": [
            {"members": some(), "repeat": 0, "kind": "retrained", "forecast": f, "score": s}
            for f, s in zip(forecasts, rng.normal(forecasts, 0.02), strict=True)
        ],
        "left_out": [
            {"members": some(), "repeat": repeat, "reason": f"{ODD} did not answer in 300 s"}
            for repeat in range(12)
        ],
    }
    return Report.model_validate(data)
