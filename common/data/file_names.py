"""What a file's name says of the table in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final

WORKBOOK_SUFFIXES: Final = (".xlsx", ".xlsm", ".xls")
STATISTICAL_SUFFIXES: Final = (".sav", ".zsav", ".dta", ".sas7bdat", ".xpt")
COMPRESSED_SUFFIXES: Final = (".gz", ".bz2", ".xz", ".zst", ".zip")
TABLE_SUFFIXES: Final = (".csv", ".tsv", ".parquet", *WORKBOOK_SUFFIXES, *STATISTICAL_SUFFIXES)
# These may be tables too. Beside images, they are more likely a licence or a note.
_TEXT_SUFFIXES: Final = (".txt", ".tab", ".data", ".dat")
DELIMITED_SUFFIXES: Final = (".csv", ".tsv", *_TEXT_SUFFIXES)
_PLAIN_SUFFIXES: Final = (".csv", ".tsv", ".xlsx", ".parquet")


def is_compressed(path: Path) -> bool:
    """Tell whether a file is named as a compressed one."""
    return path.suffix.lower() in COMPRESSED_SUFFIXES


def format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format, in lower case: .csv for a.CSV.gz too."""
    return Path(path.stem if is_compressed(path) else path.name).suffix.lower()


def bare_name(path: Path) -> str:
    """Return a file's name without its format and compression, as "St. Mary" for St. Mary.gz."""
    has_two_suffixes = (
        is_compressed(path) and format_suffix(path) in TABLE_SUFFIXES + _TEXT_SUFFIXES
    )
    return Path(path.stem).stem if has_two_suffixes else path.stem


def is_table(path: Path) -> bool:
    """Tell whether a file is named as nothing but a table is."""
    return format_suffix(path) in TABLE_SUFFIXES


def may_be_table(path: Path) -> bool:
    """Tell whether a file is named as a table, as text or as an archive."""
    return is_table(path) or format_suffix(path) in _TEXT_SUFFIXES or is_compressed(path)


def likeliest_tables(files: Sequence[Path]) -> list[Path]:
    """Return the files that are most plainly tables, so that a CSV goes before its own source."""
    plain = [file for file in files if file.suffix.lower() in _PLAIN_SUFFIXES]
    tables = [file for file in files if is_table(file)]
    texts = [file for file in files if format_suffix(file) in _TEXT_SUFFIXES]
    return plain or tables or texts or [file for file in files if is_compressed(file)]
