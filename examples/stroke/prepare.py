"""Turns the stroke trial's table into one for each country, a validation set and a test set."""

import csv
import lzma
from pathlib import Path

HERE = Path(__file__).parent
COUNTRIES = {
    "ARGE": "Argentina",
    "ITAL": "Italy",
    "NETH": "Netherlands",
    "POLA": "Poland",
    "SWED": "Sweden",
    "SWIT": "Switzerland",
}

with lzma.open(HERE / "ist.csv.xz", "rt", newline="") as file:
    [_, _, *measured], *rows = csv.reader(file)


def write(path: Path, patients: list[list[str]]) -> None:
    """Write the patients as a CSV file with a header."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*measured, "outcome"], *patients])


validation = []
test = []
for code, country in COUNTRIES.items():
    patients = [
        [*cells, "died" if died == "1" else "survived"]
        for where, died, *cells in rows
        if where == code
    ]
    validation += patients[0::5]
    test += patients[1::5]
    training = [patient for index, patient in enumerate(patients) if index % 5 > 1]
    write(HERE / "sites" / f"{country}.csv", training)
write(HERE / "validation.csv", validation)
write(HERE / "test.csv", test)
