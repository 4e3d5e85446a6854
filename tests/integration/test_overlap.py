"""Records that count twice are named by `init`, `check` and a run, and never paid in silence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedtally as api
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.findings.overlap_signs import signs_of_overlap
from fedtally.server.run import setup
from fedtally.server.valuation.valuations import Valuations
from tests.support.consortium import QUICK, Consortium, Run, fedtally
from tests.support.task_studies import DRAWS, task_consortium

pytestmark = pytest.mark.slow

WEIGHTS = np.random.default_rng(0).normal(size=24) * 0.35
LEARNING = {"training.teacher-epochs": 40, "training.learning-rate": 0.1}


def patients(count, seed):
    """Draw a table that a network can learn by heart, and can't predict well."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, len(WEIGHTS))).round(3)
    table = pd.DataFrame(values, columns=[f"marker {i}" for i in range(len(WEIGHTS))])
    return table.assign(outcome=np.where(values @ WEIGHTS > rng.logistic(size=count), "ill", "ok"))


VALIDATION = patients(240, 1)
SOUND = {name: patients(240, seed) for seed, name in enumerate(["ash", "beech", "cherry"], 2)}


def lay_out(root, validation=VALIDATION, **changed):
    (root / "sites").mkdir()
    validation.to_csv(root / "validation.csv", index=False)
    for name, table in (SOUND | changed).items():
        table.to_csv(root / "sites" / f"{name}.csv", index=False)
    given = ("--validation", root / "validation.csv", "--label-column", "outcome")
    assert fedtally("init", root / "study", *given).exit_code == 0
    return Consortium(root)


def words(text):
    return " ".join(text.split())


def observed(run, name):
    findings = run.members[name]["findings"]
    return {seen["code"]: seen["parameters"] for each in findings for seen in each["observations"]}


@pytest.fixture
def as_deployed(monkeypatch):
    """Keep the coordinator from the members' files, as a deployment does."""
    monkeypatch.setattr(setup, "_overlaps", lambda study, checks: ())


def test_a_tenth_of_the_validation_rows_is_named_however_it_was_saved(tmp_path):
    made = lay_out(tmp_path)
    site = pd.concat([SOUND["cherry"], VALIDATION[:24].round(2)]).iloc[:, ::-1]
    site.to_csv(made.sites / "cherry.csv", index=False, sep=";", decimal=",")
    checked = words(fedtally("check", made.study, made.sites / "cherry.csv").output)
    assert "shares 24 examples with the validation set: rows 242, 243" in checked
    assert "shares" not in fedtally("check", made.study, made.sites / "ash.csv").output

    run = made.run("--report-only")
    assert run.findings == {"cherry": ["overlap"]}
    assert observed(run, "cherry")["holds-validation"]["count"] == 24
    page = words((run.path / "report.html").read_text())
    assert "cherry trained on records that are also in the validation set" in page
    assert "settle the pool" not in page
    assert "you trained on records" in words((run.path / "statements/cherry.html").read_text())
    of_ash = words((run.path / "statements/ash.html").read_text())
    assert "another member trained on records" in of_ash
    assert "cherry trained" not in of_ash
    assert "That inflates its share" in words(fedtally("settle", run.path, "--pool=100").output)
    assert fedtally("verify", run.path).exit_code == 0


def test_the_share_without_the_overlap_is_that_of_a_run_without_those_rows(tmp_path):
    """Teachers and trainings don't depend on the validation set, given the study's scaling."""
    made = lay_out(tmp_path, cherry=pd.concat([SOUND["cherry"], VALIDATION[:120]]))
    (made.study / "task.py").write_text(
        "from torch import nn\n"
        "def net(): return nn.Sequential(nn.Linear(24, 64), nn.ReLU(), nn.Linear(64, 2))\n"
    )
    settings = LEARNING | {"model.name": "task:net", "valuation.retrain": "all"}
    settings |= {"training.local-epochs": 8}
    run = made.run(settings=settings)
    VALIDATION[120:].to_csv(tmp_path / "validation.csv", index=False)
    clean = made.run(settings=settings, out="clean")

    effect = observed(run, "cherry")["share-without-overlap"]
    assert effect["share"] == pytest.approx(run.shares["cherry"], abs=1e-3)
    assert effect["share_without"] == pytest.approx(clean.shares["cherry"], abs=0.01)
    assert effect["share"] > effect["share_without"] + 0.05
    assert "overlap" not in clean.findings.get("cherry", [])
    assert fedtally("verify", run.path).exit_code == 0

    evidence = EvidenceStore(run.path).load()
    blind = replace(evidence, metadata=evidence.metadata.model_copy(update={"overlaps": ()}))
    assert Valuations.of(blind).paid.valuation.shares.tolist() == list(run.shares.values())


def test_no_second_share_rests_on_copies_that_could_not_be_named(tmp_path):
    def answers(count, seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.integers(0, 5, (count, 4)), columns=list("abcd"))
        return table.assign(outcome=np.where(table.a + rng.normal(size=count) > 2, "ill", "ok"))

    validation = answers(300, 1)
    made = lay_out(
        tmp_path, validation, ash=answers(99, 2), beech=answers(99, 3), cherry=validation
    )
    seen = observed(made.run("--report-only"), "cherry")
    held = seen["holds-validation"]
    assert held["count"] < held["count"] + held["unnamed"] == 300
    assert seen["share-without-overlap"]["share_without"] is None


@pytest.mark.parametrize("task", ["regression", "multi-label", "survival", "segmentation"])
def test_every_task_gives_the_share_without_the_overlap(tmp_path, task):
    made = task_consortium(tmp_path, task)
    own, validation = DRAWS[task](60, 9), np.load(tmp_path / "validation.npz")
    made.add("holder", **{key: np.concatenate([own[key], validation[key][:30]]) for key in own})
    run = made.run("--report-only", settings={"training.teacher-epochs": 2})
    seen = observed(run, "holder")
    assert seen["holds-validation"]["count"] == 30
    assert 0 <= seen["share-without-overlap"]["share_without"] <= 1
    assert fedtally("verify", run.path).exit_code == 0


def test_a_deployment_sees_the_whole_validation_set_and_a_members_own_repeats(
    tmp_path, as_deployed
):
    doubled = pd.concat([SOUND["ash"], SOUND["ash"][:100]])
    made = lay_out(tmp_path, cherry=pd.concat([SOUND["cherry"][:80], VALIDATION]))
    run = made.run("--report-only", settings=LEARNING)
    assert {"close-to-validation", "unexplained-teacher"} <= observed(run, "cherry").keys()
    assert list(run.findings) == ["cherry"]
    assert "cherry may have trained on records" in words((run.path / "report.html").read_text())

    doubled.to_csv(made.sites / "ash.csv", index=False)
    run = made.run("--report-only", out="again")
    assert observed(run, "ash")["repeated-records"] == {"fraction": 0.3}
    assert "100 of its 340 examples repeat" in words(
        fedtally("check", made.study, made.sites / "ash.csv").output
    )
    assert fedtally("verify", run.path).exit_code == 0


def test_a_teacher_that_is_better_for_its_size_is_no_sign(tmp_path):
    small = {name: table[:30] for name, table in SOUND.items()}
    made = lay_out(tmp_path, **small | {"cherry": patients(600, 9)})
    run = made.run("--report-only")
    assert run.members["cherry"]["teacher_score"] > run.members["ash"]["teacher_score"] + 0.1
    assert not signs_of_overlap(EvidenceStore(run.path).load(), [[], [], []])


def test_python_finds_what_sites_share_with_each_other_and_with_the_test_set(tmp_path):
    test = patients(100, 7)
    sites = SOUND | {
        "ash": pd.concat([SOUND["ash"], test[:20]]),
        "beech": pd.concat([SOUND["beech"], SOUND["cherry"][:30]]),
    }
    options = {"label_column": "outcome", "settings": QUICK, "report_only": True}
    api.simulate(sites, validation=VALIDATION, test=test, out=tmp_path / "run", **options)
    run = Run(tmp_path / "run")
    assert run.findings == {"ash": ["overlap"], "beech": ["duplicate"], "cherry": ["duplicate"]}
    assert observed(run, "ash")["holds-test"]["count"] == 20
    shared = {"count": 30, "total": 270, "by_chance": 0, "other_member": "beech"}
    assert observed(run, "cherry")["shared-records"] == shared
    assert "trained on records" not in words((run.path / "report.html").read_text())


def test_where_holdouts_judge_training_on_anothers_inflates_a_share(tmp_path):
    sites = {name: {"train": table[:160], "val": table[160:]} for name, table in SOUND.items()}
    sites["ash"]["train"] = pd.concat([sites["ash"]["train"], sites["beech"]["val"][:30]])
    options = {"label_column": "outcome", "settings": QUICK, "report_only": True}
    api.simulate(sites, sample=VALIDATION, out=tmp_path / "run", **options)
    run = Run(tmp_path / "run")
    assert observed(run, "ash")["holds-holdout"]["other_member"] == "beech"
    assert "ash trained on records that are also in the members" in words(
        (run.path / "report.html").read_text()
    )


def test_init_and_check_name_images_that_were_renamed(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(90, 8, 8), dtype=np.uint8)
    parts = {"validation": range(40), "test": range(35, 60), "site": [*range(60, 90), 0, 2, 4]}
    for part, indices in parts.items():
        for number, index in enumerate(indices):
            folder = tmp_path / part / str(index % 2)
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pictures[index]).save(folder / f"{part}-{number}.png")
    given = ("--validation", tmp_path / "validation", "--test", tmp_path / "test")
    started = fedtally("init", tmp_path / "study", *given, "--model", "mlp")
    assert "shares 5 examples with the validation set" in words(started.output)
    checked = words(fedtally("check", tmp_path / "study", tmp_path / "site").output)
    assert "validation set: 0/site-30.png, 0/site-31.png and 0/site-32.png." in checked

    (tmp_path / "validation").rename(tmp_path / "elsewhere")  # as in a kit
    checked = fedtally("check", tmp_path / "study", tmp_path / "site")
    assert checked.exit_code == 0
    assert "shares" not in checked.output


def test_texts_are_compared_whatever_their_case(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"word{n}" for n in rng.integers(300, size=9)) for _ in range(200)]
    table = pd.DataFrame({"note": texts, "label": np.arange(200) % 2})
    table[:100].to_csv(tmp_path / "validation.csv", index=False)
    table[90:].assign(note=table["note"].str.upper()).to_csv(tmp_path / "site.csv", index=False)
    given = ("--validation", tmp_path / "validation.csv", "--text-column", "note")
    assert fedtally("init", tmp_path / "study", *given).exit_code == 0
    checked = fedtally("check", tmp_path / "study", tmp_path / "site.csv")
    assert "shares 10 examples with the validation set" in words(checked.output)
