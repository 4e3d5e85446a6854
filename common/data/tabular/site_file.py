"""site.toml: what a site says of its own data, where the data can't say it."""

import io
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from fedtally.common.data.labels import column_key, label_key
from fedtally.common.data.missing import MissingCodes
from fedtally.common.data.spec import LimitReading
from fedtally.common.errors import InputError
from fedtally.common.util.models import Section

SITE_FILE: Final = "site.toml"

Codes = dict[str, str | int | float]
"""From a site's way of writing each value to the study's. An empty text is a missing value."""


class SiteFile(Section):
    """The settings in a site.toml."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    """Unset: whichever the table's own numbers show."""
    sheet: str | None = None
    """Unset: the workbook's one sheet that has the columns."""
    bits: int = Field(default=16, ge=8, le=16)
    """How many bits of its 16-bit image files hold data."""
    missing: MissingCodes = ()
    """Codes that mean a missing value, beside the study's: CODE, or COLUMN=CODE for one column."""
    limits: LimitReading | None = None
    """How a cell such as <1.0 is read. Unset: as the study says."""
    holdout_file: str = ""
    """A second table in this folder, with the rows that the site keeps back."""
    holdout_column: str = ""
    """A column that marks the rows that the site keeps back."""
    columns: dict[str, str] = Field(default_factory=dict)
    """From the site's name for a column to the study's."""
    values: dict[str, Codes] = Field(default_factory=dict)
    """The codes of some columns, by the study's name for each."""
    labels: Codes = Field(default_factory=dict)
    """The codes of the labels, in a table or an .npz file, or as the names of class folders."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError as error:
            raise ValueError("use a name such as utf-8, cp1252 or utf-16") from error
        return encoding

    @field_validator("holdout_file")
    @classmethod
    def _in_this_folder(cls, name: str) -> str:
        if Path(name).name != name:
            raise ValueError("give the name of a file in this folder")
        return name

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.holdout_file and self.holdout_column:
            raise ValueError("set holdout-file or holdout-column, and not both")
        return self

    @model_validator(mode="after")
    def _each_key_once(self) -> Self:
        for names in (self.columns, self.columns.values(), self.values):
            if len(set(map(column_key, names))) < len(names):
                raise ValueError("it names one column twice")
        for codes in (*self.values.values(), self.labels):
            meanings = {(label_key(code), label_key(str(value))) for code, value in codes.items()}
            if len(meanings) > len(set(map(label_key, codes))):
                raise ValueError("it gives two meanings to one value, in two spellings")
        return self

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the site.toml in a folder, or return the defaults if it has none."""
        path = folder / SITE_FILE
        if not path.exists():
            return cls()
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            reasons = {
                e["loc"][:2]: ": ".join(
                    [*map(str, e["loc"][:2]), e["msg"].removeprefix("Value error, ")]
                )
                for e in reversed(error.errors())  # a union fails once for each of its types
            }.values()
            keys = ", ".join(name.replace("_", "-") for name in cls.model_fields)
            raise InputError(f"{path}: {'; '.join(reasons)}. It may set {keys}.") from error
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: can't read it as TOML in UTF-8: {error}") from error


def translated(values: Sequence[Any], codes: Codes) -> list[Any]:
    """Return the values with the study's for each of the site's codes, however it is spelled."""
    if not codes:
        return list(values)
    by_key = {label_key(code): value for code, value in codes.items()}
    return [by_key.get(label_key(text_of(value)), value) for value in values]


def text_of(value: object) -> str:
    """Return a cell or a label as the text by which site.toml would name it."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def missing_code_hint(code: str, column: str) -> str:
    """Return a sentence, without its full stop, on how a site declares a code as missing."""
    line = f"missing = [{json.dumps(f'{column}={code}', ensure_ascii=False)}]"
    return f"If {code} means missing, leave those cells blank, or {site_file_hint(line)}"


def site_file_hint(line: str) -> str:
    """Return the end of a message that says how to put `line` in a site.toml."""
    return f"put the table in a folder of its own, with a {SITE_FILE} that says {line}"
