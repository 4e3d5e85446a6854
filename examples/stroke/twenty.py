"""Cuts the countries' tables into twenty sites of unlike sizes, for `fedtally bench methods`."""

from itertools import accumulate, pairwise
from pathlib import Path

HERE = Path(__file__).parent
PIECES = {"Argentina": 2, "Italy": 7, "Netherlands": 2, "Poland": 3, "Sweden": 2, "Switzerland": 4}

(HERE / "twenty").mkdir(exist_ok=True)
for country, pieces in PIECES.items():
    header, *patients = (HERE / "sites" / f"{country}.csv").read_text().splitlines(keepends=True)
    edges = list(accumulate(range(pieces + 1)))  # the sizes are as 1 to 2 to 3, and so on
    cuts = [len(patients) * edge // edges[-1] for edge in edges]
    for number, (start, stop) in enumerate(pairwise(cuts), 1):
        table = header + "".join(patients[start:stop])
        (HERE / "twenty" / f"{country}-{number}.csv").write_text(table)
