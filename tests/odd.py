"""A federation whose names would break a page, a cell or a path that took them for code."""

import numpy as np

from tests.consortium import FAULTY_TASK, Consortium, blobs, fedtally

ODD_NAMES = ["St. Mary's <Nord>", "=SUM(A1)", "Zürich", "$x_1$", "[bold]:smile:", "<img src=x>"]
CLASSES = np.array(["<b>one<b>", "@two", "{{ three }}"])


def odd_consortium(root):
    made = Consortium.create(root, FAULTY_TASK)
    for seed, name in enumerate(ODD_NAMES, 10):
        made.add(name, **blobs(40, seed))
    made.add("wrong", **blobs(40, 6, wrong=0.9))
    made.add("narrow", **blobs(20, 7, classes=(0,)))
    made.add_marked("raises", 1001)
    for path in root.rglob("*.npz"):
        data = dict(np.load(path))
        np.savez(path, features=data["features"], labels=CLASSES[data["labels"]])
    (made.study / "study.toml").unlink()
    fedtally("init", made.study, "--validation", root / "validation.npz", "--model", "task:net")
    return made
