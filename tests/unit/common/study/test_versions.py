import pytest

from fedtally.common.model.presets import PRESET_VERSIONS
from fedtally.common.study.study import Study
from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.server.findings.review import FINDINGS_VERSIONS
from fedtally.server.groups.grouping import GROUPS_VERSIONS
from fedtally.server.results.settlement import SETTLEMENT_VERSIONS
from fedtally.server.valuation.forecast.versions import FORECAST_VERSIONS
from tests.support.tampering import change

TABLES = {
    "forecast": FORECAST_VERSIONS,
    "findings": FINDINGS_VERSIONS,
    "groups": GROUPS_VERSIONS,
    "settlement": SETTLEMENT_VERSIONS,
    "presets": PRESET_VERSIONS,
}


@pytest.mark.parametrize(("formula", "latest"), LATEST_VERSIONS.items())
def test_every_version_up_to_the_latest_is_kept(formula, latest):
    assert sorted(TABLES[formula]) == list(range(1, latest + 1))


def test_a_new_studys_hash_covers_each_version(consortium):
    digests = {Study.load(consortium.study).digest}
    for formula, latest in LATEST_VERSIONS.items():
        change(consortium.study / "study.toml", f"\n{formula} = {latest}\n", "\n")
        digests.add(Study.load(consortium.study).digest)
    assert len(digests) == 1 + len(LATEST_VERSIONS)


def test_a_version_that_does_not_exist_yet_is_refused(consortium):
    result = consortium.attempt("--set=versions.settlement=99")
    assert (result.exit_code, "settlement = 99 needs a newer" in result.output) == (2, True)
