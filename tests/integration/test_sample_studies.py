"""Studies that have no validation set, from `init --sample` to `verify`."""

import pytest

from fedtally.server.results.schema import PAGE_LAYOUT
from fedtally.server.run.folder import RunFolder
from fedtally.server.verify.pages import LAYOUTS
from tests.support.consortium import fedtally
from tests.support.judges import judging_consortium
from tests.support.tampering import verify
from tests.support.task_studies import DRAWS, shuffled, task_consortium


@pytest.mark.slow
@pytest.mark.parametrize("task", DRAWS)
def test_every_task_is_valued_settled_and_verified(tmp_path, task):
    made = task_consortium(tmp_path, task, given="--sample")
    (tmp_path / "validation.npz").unlink()
    made.add("dogwood", **shuffled(DRAWS[task](160, 9)))
    run = made.run("--report-only", settings={"training.teacher-epochs": 10})
    report = run.report
    assert (report["judged_on"], report["validation_examples"]) == ("holdouts", 0)
    assert report["judges"] == ["ash", "beech", "cherry", "dogwood"]
    assert min(run.shares, key=run.shares.get) == "dogwood"
    for member in report["members"]:
        assert member["interval"][0] <= member["share"] <= member["interval"][1]
    assert fedtally("settle", run.path, "--pool", "1000", "--cost", "300").exit_code == 0
    verify(run.path, "--study", made.study, "--receipt", run.path / "members/ash/receipt.json")

    # What a later fedtally will check of these pages.
    folder = RunFolder(run.path)
    layout = LAYOUTS[PAGE_LAYOUT](folder.report(), folder.title())
    pages = layout.figures_by_page(folder.settlement())
    faults = {
        name: page.fault_in((run.path / name).read_text("utf-8")) for name, page in pages.items()
    }
    assert faults == dict.fromkeys(pages)


@pytest.mark.slow
def test_members_compute_the_studys_own_metric(tmp_path):
    made = judging_consortium(tmp_path)
    source = (made.study / "task.py").read_text()
    made.write_task(f"{source}\ndef hits(y, p):\n    return (p.argmax(1) == y).mean()\n")
    plain = made.run("--report-only", out="plain")
    run = made.run("--report-only", settings={"valuation.metric": "task:hits"})
    assert run.shares == pytest.approx(plain.shares, abs=0.02)
    verify(run.path)
    verify(run.path, "--study", made.study)
