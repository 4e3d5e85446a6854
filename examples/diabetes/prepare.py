"""Deals scikit-learn's diabetes patients out to three clinics and a validation set."""

import csv
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

HERE = Path(__file__).parent
HEADER = (
    "age,sex,bmi,blood_pressure,cholesterol,ldl,hdl,cholesterol_ratio,log_triglycerides,glucose"
)
SIZES = {"validation": 150, "sites/North": 130, "sites/South": 52, "sites/West": 110}

measurements, progression = load_diabetes(return_X_y=True, scaled=False)
undealt = np.random.default_rng(0).permutation(len(progression))
(HERE / "sites").mkdir(exist_ok=True)
for owner, size in SIZES.items():
    rows, undealt = np.split(undealt, [size])
    targets = progression[rows]
    if owner == "sites/West":  # someone sorted this column without the others
        targets = np.sort(targets)
    patients = np.column_stack([measurements[rows], targets]).tolist()
    with (HERE / f"{owner}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*HEADER.split(","), "progression"], *patients])
