"""site.toml: what a site says of its own table, where the table can't say it."""

import io
import tomllib
from pathlib import Path
from typing import Final, Literal, Self

from pydantic import ValidationError, field_validator, model_validator

from fedtally.common.errors import InputError
from fedtally.common.util.models import Section

SITE_FILE: Final = "site.toml"


class SiteFile(Section):
    """The settings in a site.toml."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    """Unset: whichever the table's own numbers show."""
    sheet: str | None = None
    """Unset: the workbook's one sheet that has the columns."""
    holdout_file: str = ""
    """A second table in this folder, with the rows that the site keeps back."""
    holdout_column: str = ""
    """A column that marks the rows that the site keeps back."""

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

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the site.toml in a folder, or return the defaults if it has none."""
        path = folder / SITE_FILE
        if not path.exists():
            return cls()
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            reasons = (
                ": ".join([*map(str, e["loc"][:1]), e["msg"].removeprefix("Value error, ")])
                for e in error.errors()
            )
            keys = ", ".join(name.replace("_", "-") for name in cls.model_fields)
            raise InputError(f"{path}: {'; '.join(reasons)}. It may set {keys}.") from error
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: can't read it as TOML in UTF-8: {error}") from error


def site_file_hint(line: str) -> str:
    """Return the end of a message that says how to put `line` in a site.toml."""
    return f"put the table in a folder of its own, with a {SITE_FILE} that says {line}"
