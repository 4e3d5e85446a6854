"""A federation whose names would break a page, a cell or a path that took them for code."""

import unicodedata

import numpy as np
import pandas as pd

from tests.support.consortium import FAULTY_TASK, Consortium, blobs, fedtally

ODD_NAMES = ["St. Mary's <Nord>", "=SUM(A1)", "Zürich", "$x_1$", "[bold]:smile:", "<img src=x>"]
CLASSES = np.array(["<b>one<b>", "@two", "{{ three }}"])


def odd_consortium(root):
    """Make a consortium with odd names, and members that are wrong, narrow and absent."""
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


def odd_tables(root):
    """Make a table study where four odd names are members, classes, columns and categories."""
    names = ODD_NAMES[:4]
    made = Consortium(root)

    def table(count, seed):
        rng = np.random.default_rng(seed)
        labels = np.arange(count) % 4
        numbers = 4 * np.eye(4)[labels] + rng.normal(size=(count, 4))
        words = {"<b>ward": rng.choice(names, count), "label": np.array(names)[labels]}
        return pd.DataFrame(numbers, columns=names).assign(**words)

    sites = {name: table(80, seed) for seed, name in enumerate(ODD_NAMES)}
    for name in names:
        sites[name][name] = 0
    swapped = sites["<img src=x>"]
    swapped["label"] = swapped["label"].replace({names[0]: names[1], names[1]: names[0]})
    made.sites.mkdir(parents=True)
    for name, site in sites.items():  # as macOS names files
        site.to_csv(made.sites / unicodedata.normalize("NFD", f"{name}.csv"), index=False)
    table(160, 9).to_csv(root / "validation.csv", index=False)
    fedtally("init", made.study, "--validation", root / "validation.csv")
    return made
