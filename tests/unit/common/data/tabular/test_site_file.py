"""site.toml."""

import pytest

from tests.support.clinic import (
    check,
)
from tests.unit.common.data.tabular.samples import CLEAN


@pytest.mark.parametrize("text", ['encoding = "klingon"', 'encoding = "zlib"', "colour = 1", "="])
def test_a_bad_site_file(save, tmp_path, text):
    save(CLEAN)
    assert check(tmp_path).faults == []
    save(text, "site.toml")
    assert check(tmp_path).faults[0].startswith(str(tmp_path / "site.toml"))
