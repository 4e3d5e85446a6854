"""Comparing a run's CSV files with those that this fedtally would write."""

import csv
import io


def csv_rows(content: bytes) -> list[list[str]]:
    """Return the cells of a CSV file. Raises ValueError if it is not one."""
    try:
        return list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))
    except csv.Error as error:
        raise ValueError(error) from error


def has_the_same_cells(stated: bytes, true: bytes) -> bool:
    """Tell whether a table is the true one, less any columns that later releases put at its end."""
    try:
        header, *rows = csv_rows(stated)
    except ValueError:
        return False
    return bool(header) and [header, *rows] == [row[: len(header)] for row in csv_rows(true)]
