"""A study that lacks a key is blamed itself, and never the site."""

import pandas as pd
import pytest
import tomlkit

from tests.support.consortium import fedtally
from tests.unit.cli.refusals import assert_refused

TABLE = pd.DataFrame(
    {
        "age": 50 + n % 7,
        "days": 1 + n % 11,
        "died": n % 2,
        "fell": int(n % 3 == 0),
        "status": "dead" if n % 3 else "alive",
    }
    for n in range(30)
)
SURVIVAL = "--task survival --time-column days --label-column status --set data.positive=dead"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("--label-column died", "label-column columns classes input shape"),
        ("--label-column died --text-column status", "label-column text-column"),
        ("--label-column died --header age,days,died,fell,status", "header"),
        ("--task regression --label-column days", "task label-column"),
        ("--task multi-label --label-column died --label-column fell", "task"),
        (SURVIVAL, "task label-column time-column positive"),
    ],
)
def test_each_key_that_a_kind_of_study_needs(tmp_path, options, keys):
    site = tmp_path / "sites" / "north.csv"
    site.parent.mkdir()
    for path in (tmp_path / "v.csv", site):
        TABLE.to_csv(path, index=False, header="--header" not in options)
    study = tmp_path / "study"
    fedtally("init", study, "--validation", tmp_path / "v.csv", *options.split())
    whole = (study / "study.toml").read_text()
    for key in keys.split():
        settings = tomlkit.parse(whole)
        del settings["data"][key]
        (study / "study.toml").write_text(tomlkit.dumps(settings))
        run = ("--sites", site.parent, "--out", tmp_path / "run")
        for result in (fedtally("check", study, site), fedtally("simulate", study, *run)):
            assert_refused(result, "study.toml")
            assert key in result.output
            assert "north" not in result.output
