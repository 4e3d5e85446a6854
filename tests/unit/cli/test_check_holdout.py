"""What `fedtally check` shows of a holdout, and a member's own refusal of foreign models."""

import re

import numpy as np
import pytest

from fedtally.client.evaluation import judge
from fedtally.client.site import Site
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.deploy.services import member
from tests.support.consortium import fedtally


def table(path, sick, well):
    labels = ["sick"] * sick + ["well"] * well
    rows = (f"{row},{row % 17 / 3:.2f},{label}\n" for row, label in enumerate(labels))
    path.write_text("case,dose,label\n" + "".join(rows))
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("check")
    sample = table(root / "sample.csv", 20, 20)
    options = ["--identifier-column", "case", "--set", "valuation.metric=auroc"]
    assert fedtally("init", root / "study", "--sample", sample, *options).exit_code == 0
    return root / "study"


def check(study, site, *flags):
    result = fedtally("check", study, site, *flags)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_it_lists_the_arrays_that_a_member_really_sends(study, tmp_path):
    path = table(tmp_path / "north.csv", 40, 60)
    shown = check(study, path)
    assert "trains on the 80 examples above, and keeps back 20 more" in shown
    assert "drawn by 'case'" in shown
    assert "sick 8 8 well 12 12" in shown

    loaded = Study.load(study)
    assert [column.name for column in loaded.settings.data.columns] == ["dose"]
    model = load_task(loaded).initial_weights(0, None)
    answer = judge(Site("north", loaded, loaded.digest, path), [model], loaded.metric)
    listed = {name: int(size) for name, size in re.findall(r"(\w+) \((\d+)\)", shown)}
    assert listed == {name: np.size(array) for name, array in answer.items()}


def test_it_names_the_models_of_retraining(study, tmp_path):
    assert "for each retrained coalition" in check(study, table(tmp_path / "north.csv", 40, 60))


def test_it_shows_what_is_too_small_to_leave(study, tmp_path):
    shown = check(study, table(tmp_path / "north.csv", 10, 90))
    assert "sick 2 0 (2 withheld) well 18 15 (3 withheld)" in shown
    assert "No AUROC of its own" in shown

    shown = check(study, table(tmp_path / "north.csv", 40, 60), "--min-class-size", 21)
    assert "only that it is too small to judge by: it needs 21 examples" in shown
    assert "its holdout has 2 examples" in check(study, table(tmp_path / "north.csv", 5, 5))


def test_a_split_that_keeps_nothing_back_is_noted(study, tmp_path):
    (tmp_path / "site.toml").write_text('holdout-column = "part"')
    (tmp_path / "all.csv").write_text("dose,label,part\n" + "1,sick,train\n2,well,train\n" * 6)
    assert "its holdout has 0 examples" in check(study, tmp_path)


def test_it_says_that_models_travel_and_what_a_refusal_does(study, tmp_path):
    path = table(tmp_path / "north.csv", 40, 60)
    assert "other members get this site's model" in check(study, path)
    assert "That it refuses to judge" in check(study, path, "--refuse-foreign-models")


@pytest.mark.parametrize(("setting", "judges"), [("", True), ("0", True), ("1", False)])
def test_a_kits_setting_reaches_the_members_site(study, tmp_path, monkeypatch, setting, judges):
    words = ["--members", "north", "--address", "tally.example.org", "--out", tmp_path / "out"]
    assert fedtally("deploy", study, *words).exit_code == 0
    [kit] = (tmp_path / "out" / "kits").iterdir()
    assert "FEDTALLY_REFUSE_FOREIGN_MODELS" in (kit / "docker-compose.yml").read_text()
    assert "Other members get your own model" in (kit / "README.md").read_text()

    class BeforeConnecting(BaseException):
        pass

    def stop(site_of, _mods):
        raise BeforeConnecting(site_of(None))

    monkeypatch.setattr(member, "client_app", stop)
    monkeypatch.setattr(member.os, "environ", dict(member.os.environ))
    monkeypatch.setenv("FEDTALLY_REFUSE_FOREIGN_MODELS", setting)
    with pytest.raises(BeforeConnecting) as stopped:
        fedtally("member", kit, "--data", table(tmp_path / "north.csv", 40, 60))
    assert stopped.value.args[0].judges_foreign_models == judges
