import numpy as np
import pytest

from fedtally.bench.case import cases_of_study
from fedtally.bench.experiment import Experiment
from tests.support.consortium import QUICK
from tests.support.town import RECIPE, records, town
from tests.unit.bench.digits import LABELS, PIXELS


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, test = tmp_path_factory.mktemp("data"), np.arange(len(LABELS)) % 3 == 0
    for name in ("mnist", "cifar10"):
        np.savez(
            folder / f"{name}.npz",
            train_images=PIXELS[~test],
            train_labels=LABELS[~test],
            test_images=PIXELS[test],
            test_labels=LABELS[test],
        )
    return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    made = town(tmp_path_factory.mktemp("bench"), noisy=records(300, 10, wrong=0.7))
    (made.sites / "beech.npz").unlink()
    return made


@pytest.fixture
def experiment(made):
    return Experiment(cases_of_study(made.study, made.sites, 1, QUICK | RECIPE)[0])
