"""Finding the members' sites in a folder."""

import unicodedata

import pytest

from fedtally.common.data.listing import list_sites
from fedtally.common.errors import InputError
from fedtally.common.util import names


def test_members_are_named_by_their_entries(tmp_path):
    for folder in ("St. Mary's <Nord>", "__MACOSX"):
        (tmp_path / folder).mkdir()
    for file in (unicodedata.normalize("NFD", "Zürich.npz"), "v1.2.npz", ".DS_Store", "._a.npz"):
        (tmp_path / file).touch()
    assert list(list_sites(tmp_path)) == ["St. Mary's <Nord>", "Zürich", "v1.2"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no sites"),
        (["a.npz", "A .npz"], "the same member"),
        (["a\x1b[2J.npz"], "not a printable name"),
        (["a.npz", "b.npz", "c.npz"], "the limit is 2"),
    ],
)
def test_bad_sets_of_sites(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(names, "MAX_MEMBERS", 2)
    for file in files:
        (tmp_path / file).touch()
    with pytest.raises(InputError, match=message):
        list_sites(tmp_path)
