"""Where a member helps, with no validation set and under the study's own metric."""

import pytest

from fedtally.server.evidence.part_store import part_folders
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import TASK, blobs
from tests.support.judges import holdouts_of, judging_consortium, probabilities
from tests.support.tampering import change, remake_checksums, verify

pytestmark = pytest.mark.slow

HITS = """
def hits(targets, predictions):
    return float((predictions.argmax(axis=1) == targets).mean())
"""


# Beside a validation set, a site judges only the models that it trained, and so it estimates.
@pytest.mark.parametrize(
    ("given", "metric", "within"),
    [("--sample", "accuracy", 1e-3), ("--validation", "task:hits", 0.05)],
)
def test_the_only_member_with_a_class_helps_at_the_site_that_needs_it(
    tmp_path, given, metric, within
):
    made = judging_consortium(tmp_path, given=given)
    made.write_task(TASK + HITS)
    # Only beech trains on the third class, and of the others only ash meets it.
    for seed, (name, met) in enumerate({"ash": (0, 1, 2), "cherry": (0, 1)}.items(), start=20):
        train, holdout = blobs(60, seed, classes=(0, 1)), blobs(150, 9 + seed, classes=met)
        arrays = {"x": train["features"], "y": train["labels"]}
        made.add(name, **arrays, x_val=holdout["features"], y_val=holdout["labels"])
    settings = {"valuation.metric": metric, "valuation.retrain": "all", "training.rounds": 10}
    run = made.run(settings=settings)

    features, labels = holdouts_of(made, ["ash"])
    [part] = part_folders(run.path)
    hits = {
        training.members: probabilities(part.model(row), features).argmax(axis=1) == labels
        for row, training in enumerate(part.metadata().trainings)
        if not training.repeat
    }
    true = hits["ash", "beech", "cherry"].mean() - hits["ash", "cherry"].mean()
    whys = {member.name: member.why for member in RunFolder(run.path).report().members}
    assert whys["beech"].sites == {"ash": pytest.approx(true, abs=within)}
    assert all(why.classes == {} for why in whys.values())
    assert "beech helps at ash." in (run.path / "report.html").read_text("utf-8")
    statement = (run.path / "statements/beech.html").read_text("utf-8")
    assert ("helps at 1 other site" in statement, ">ash" in statement) == (True, False)

    verify(run.path)
    change(run.path / "report.json", r'"added": (-?)0\.', r'"added": \g<1>1.')
    remake_checksums(run.path)
    assert "why.added is" in verify(run.path, code=1)
