import json
from typing import Literal

import pytest
from pydantic import BaseModel

from fedtally.common.errors import InputError, NewerFormatError
from fedtally.common.util.formats import Format


class Note(BaseModel, extra="forbid"):
    format: Literal[3] = 3
    words: list[str]
    fedtally_version: str | None = None


NOTE = Format(
    Note,
    "Write it again.",
    {1: lambda old: {"text": old["line"]}, 2: lambda old: {"words": old["text"].split()}},
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "note.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return NOTE.read(path)

    return read


@pytest.mark.parametrize(
    "stored", [{"line": "a b"}, {"format": 2, "text": "a b"}, {"format": 3, "words": ["a", "b"]}]
)
def test_every_version_reads_as_the_latest(read, stored):
    assert read(stored) == Note(words=["a", "b"])


@pytest.mark.parametrize(
    "stored",
    [
        {"format": 4},
        {"format": 3, "words": [], "colour": "red"},
        {"format": 3, "words": 5, "fedtally_version": "10.0.0"},
    ],
)
def test_a_later_fedtallys_file_asks_for_an_upgrade(read, stored):
    with pytest.raises(NewerFormatError, match=r"note\.json: a newer fedtally"):
        read(stored)


@pytest.mark.parametrize(
    "stored",
    [
        "",
        "[]",
        pytest.param("[" * 100_000, id="nested"),
        {"format": 0, "words": []},
        {"format": "3", "words": []},
        {"format": 2},
        {"format": 3, "words": [], "colour": "red", "fedtally_version": "0.1.0"},
    ],
)
def test_anything_else_is_damage(read, stored):
    with pytest.raises(InputError, match=r"note\.json: .*damaged or altered\. Write it again"):
        read(stored)
