"""The setting `owners`: reading, writing, hashing and checking it."""

import json
import unicodedata

import pytest

from fedtally.common.errors import InputError
from fedtally.common.study.file import parse_overrides, read_settings, render_settings
from fedtally.common.study.owners import check_owners, owners_of
from fedtally.common.study.rules import changes_between, hash_of, rules_of, settings_of
from fedtally.common.study.settings import Settings

DATA = '[data]\nclasses = ["a", "b"]\ninput = "features"\nshape = [2]\n'
CHAIN = (("chain", ("a", "b")),)
ODD_NAMES = ["St. Mary's", 'the "Zürich" group', "a=b", "training.rounds", "[x] # \\", "owners"]


@pytest.fixture
def load(tmp_path):
    def load(*assignments, text=DATA):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        return read_settings(tmp_path / "study.toml", parse_overrides(assignments))

    return load


def rules(settings):
    return rules_of(settings, "task", "validation")


def test_the_table_and_both_forms_of_set_give_the_same_settings(load):
    settings = load(text=DATA + '[owners]\nchain = ["b", "a"]\n')
    assert settings.owners == CHAIN
    assert {settings} == {load('owners={chain=["a","b"]}'), load('owners.chain=["a","b"]')}


def test_setting_one_owner_keeps_the_others_and_setting_the_table_replaces_them(load):
    text = DATA + '[owners]\nchain = ["a", "b"]\n'
    assert load('owners.St. Anne=["c"]', text=text).owners == (("St. Anne", ("c",)), *CHAIN)
    assert load('owners={x=["c"]}', text=text).owners == (("x", ("c",)),)
    assert load("owners={}", text=text) == load()


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_survives_the_file_the_rules_and_json(load, name):
    quoted = json.dumps(name, ensure_ascii=False)
    settings = load(f'owners.{quoted}=[{quoted}, "é.1"]')
    assert settings.owners == ((name, (name, "é.1")),)
    assert settings.by_key()["owners"] == {name: [name, "é.1"]}
    assert settings_of(json.loads(json.dumps(rules(settings)))) == settings
    assert Settings.model_validate_json(settings.model_dump_json()) == settings
    assert load(text=render_settings(settings)) == settings


def test_names_are_trimmed_and_composed_as_members_are(load):
    decomposed = unicodedata.normalize("NFD", " Genève ")
    assert load(f'owners.x=["{decomposed}"]').owners == (("x", ("Genève",)),)


def test_the_hash_covers_the_owners_but_not_their_order(load):
    first = load('owners={x=["a","b"], y=["c"]}')
    assert hash_of(rules(first)) == hash_of(rules(load('owners={y=["c"], x=["b","a"]}')))
    assert hash_of(rules(first)) != hash_of(rules(load('owners={x=["a"], y=["b","c"]}')))
    assert "owners" not in rules(load())
    [change] = changes_between(rules(load()), rules(first))
    assert str(change) == 'owners = {"x": ["a", "b"], "y": ["c"]} (agreed: unset)'


def test_a_study_without_owners_shows_how_to_write_them(load):
    text = render_settings(load())
    assert load(text=text).owners is None
    uncommented = text.replace("# [owners]\n# ", "[owners]\n")
    assert load(text=uncommented).owners == (("A chain", ("another", "one member")),)


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ('owners={x=["a"], y=["a"]}', "'a' is listed under 'x' and again under 'y'"),
        ('owners.x=["a", "a"]', "'a' is listed under 'x' and again under 'x'"),
        ("owners.x=[]", "'x' has no members"),
        ("owners.x=a", "give 'x' a list of its members"),
        ("owners.x=[1]", "1 is not text"),
        ('owners.=["a"]', "'' is not a printable name"),
        ('owners={"x"=["a"], "x "=["b"]}', "'x' is there twice"),
        ("owners=chain", "give a table from each owner to its members"),
        ('owners={St.Anne=["a"]}', "put a name that has a dot in quotes"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(load, assignment, words):
    with pytest.raises(InputError, match=r"^--set: owners") as refusal:
        load(assignment)
    assert words in str(refusal.value)


def test_pruning_is_refused(load):
    with pytest.raises(InputError, match="prune-below can't be used with owners"):
        load('owners.x=["a"]', "valuation.prune-below=0.1")


def test_a_member_that_nobody_lists_is_its_own_owner():
    assert owners_of(CHAIN, ["b", "c"]) == ["chain", "c"]
    assert owners_of(None, ["b", "c"]) == ["b", "c"]


def test_a_name_that_is_no_members_is_refused_with_the_nearest():
    with pytest.raises(InputError, match=r"'chain' lists 'zurich'.* Did you mean 'Zürich'\?"):
        check_owners((("chain", ("bern", "zurich")),), ["Zürich", "bern"])


def test_an_owner_may_have_a_members_name_only_if_that_member_is_listed():
    check_owners((("a", ("a", "b")),), ["a", "b"])
    with pytest.raises(InputError, match="'a' is also the name of a member"):
        check_owners((("a", ("b",)),), ["a", "b"])
