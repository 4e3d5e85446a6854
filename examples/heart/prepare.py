"""Turns the four hospitals' files into a table each, with a validation set and a test set.

With --keep-at-sites, each hospital keeps all its patients, and a small sample is written.
"""

import csv
import sys
from pathlib import Path

HERE = Path(__file__).parent
HOSPITALS = {
    "cleveland": "Cleveland",
    "hungarian": "Hungary",
    "switzerland": "Switzerland",
    "va": "Long Beach",
}
HEADER = (
    "patient_id,age,sex,chest_pain,blood_pressure,cholesterol,high_blood_sugar,resting_ecg,"
    "max_heart_rate,exercise_angina,st_depression,st_slope,vessels,thallium_scan,diagnosis"
)


def write(path: Path, patients: list[list[str]]) -> None:
    """Write the patients as a CSV file with a header."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([HEADER.split(","), *patients])


keep_at_sites = "--keep-at-sites" in sys.argv[1:]
validation = []
test = []
sample = []
for source, hospital in HOSPITALS.items():
    with (HERE / "uci" / f"processed.{source}.data").open(newline="") as file:
        # Cells stay as each hospital wrote them. Only the four grades of disease are merged.
        patients = [
            [f"{source}-{number}", *cells, "healthy" if grade == "0" else "disease"]
            for number, (*cells, grade) in enumerate(csv.reader(file), start=1)
        ]
    if keep_at_sites:
        sample += patients[::15]
        write(HERE / "sites" / f"{hospital}.csv", patients)
        continue
    validation += patients[0::5]
    test += patients[1::5]
    training = [patient for index, patient in enumerate(patients) if index % 5 > 1]
    write(HERE / "sites" / f"{hospital}.csv", training)
if keep_at_sites:
    # Each column is rotated by its own step, so that no row is a patient's.
    columns = [cells[step:] + cells[:step] for step, cells in enumerate(zip(*sample, strict=True))]
    write(HERE / "sample.csv", [list(row) for row in zip(*columns, strict=True)])
else:
    write(HERE / "validation.csv", validation)
    write(HERE / "test.csv", test)
