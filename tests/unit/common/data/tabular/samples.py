"""The clean table of tests/support/clinic.py in other forms, and a writer of workbooks."""

from openpyxl import Workbook

from tests.support.clinic import (
    HEADER,
    ROWS,
    as_text,
)

CLEAN = as_text([HEADER, *ROWS])
COMMAS = [[cell.replace(".", ",") for cell in row] for row in (HEADER, *ROWS)]
TYPED = [
    [40, 1500.5, "None", "Melanoma"],
    [None, 1000, "Pipe", 1],
    [62.5, "?", None, "NA"],
    ["50", "0,25", "Pipe", "None"],
    [45, 2000, "None", "Zürich"],
]


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return path
