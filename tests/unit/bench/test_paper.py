"""The paper's federations and experiments, with scikit-learn's digits in place of its data sets."""

import numpy as np
import pytest

from fedtally.bench.paper import paper_cases
from tests.support.consortium import fedtally, read_csv
from tests.unit.bench.digits import bench, source

pytestmark = pytest.mark.patient


def test_the_federations_are_the_papers(data, tmp_path):
    cases = paper_cases(source(data, tmp_path), ["mnist"], [0, 0.4], {})
    sound, noniid, again, mislabelled = ([np.load(p) for _, p in case.sites] for case in cases)
    assert [case.setting for case in cases] == ["mnist-noniid"] * 2 + ["mnist-mislabel"] * 2
    assert cases[0].sites == cases[2].sites
    assert cases[1].sites[4:] == cases[3].sites[4:] == cases[0].sites[4:]
    assert {site["images"].shape for site in sound + noniid + again} == {(50, 1, 10, 10)}
    for clean, few, wrong in zip(sound[:4], noniid, mislabelled, strict=False):
        assert 2 <= len(set(few["labels"])) <= 6
        assert np.array_equal(wrong["images"], clean["images"])
        assert np.mean(wrong["labels"] != clean["labels"]) == 0.5
    held_out = [np.load(cases[0].study.parent / f"{role}.npz") for role in ("validation", "test")]
    images = [bytes(image) for part in sound + held_out for image in part["images"]]
    assert len(set(images)) == len(images) == 500 + 599


@pytest.mark.parametrize(("alpha", "classes"), [(0.001, (1, 1.2)), (10, (5, 10))])
def test_a_hundred_members_by_dirichlet(data, tmp_path, alpha, classes):
    [partitioner] = source(data, tmp_path, examples=400).partitioners("cifar10")
    labels = [np.load(path)["labels"] for _, path in partitioner.dirichlet_case(alpha, {}).sites]
    sizes, counts = np.unique(list(map(len, labels)), return_counts=True)
    assert (sizes.tolist(), counts.tolist()) == ([4, 10, 20, 30, 40], [10, 30, 30, 20, 10])
    assert classes[0] <= np.mean([len(set(own)) for own in labels]) <= classes[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--paper", "mnist-non-iid"], "Did you mean 'mnist-noniid'"),
        (["--paper", "mnist"], "takes 5,000 training images, and there are 1,198"),
        (["--paper", "tiny-imagenet"], "it has no tiny-imagenet.npz"),
        (["--paper", "mnist", "--set", "seed=3"], "chooses that itself"),
        (["--paper", "mnist", "--faulty", "nan"], "not a number"),
    ],
)
def test_bad_choices(data, tmp_path, flags, message):
    result = fedtally("bench", "methods", "--data", data, "--out", tmp_path, *flags)
    assert (result.exit_code, message in result.output) == (2, True)


def test_fractions_that_round_to_one_federation_count_once(data, tmp_path):
    cases = paper_cases(source(data, tmp_path), ["cifar10-noniid"], [0, 0.05, 0.2], {})
    assert [case.label for case in cases] == ["0 faulty", "1 faulty"]


@pytest.mark.slow
def test_a_small_run_of_the_papers_table_on_two_workers(data, tmp_path):
    flags = ("--paper", "cifar10-noniid", "--examples", 200, "--faulty", 0.4, "--faulty", 0.8)
    bench("methods", data, tmp_path, *flags, "--seeds", 2, "--workers", 2, "--draws", 1)
    rows = {row["method"]: row for row in read_csv(tmp_path / "methods.csv")}
    assert rows["size"]["pearson"] == ""
    for method in ("tmc", "space", "forecast"):
        assert float(rows[method]["pearson"]) > 0.75, method
        assert 0 < float(rows[method]["pearson_deviation"]) < 0.25
    assert float(rows["forecast"]["misallocated"]) < float(rows["size"]["misallocated"])
    assert len(read_csv(tmp_path / "retrained.csv")) == 2 * 2 * 32

    bench(
        "methods",
        data,
        tmp_path,
        *flags,
        "--workers",
        1,
        "--method",
        "space",
        "--truth",
        "logistic",
    )
    assert read_csv(tmp_path / "methods.csv")[1]["pearson"] != rows["space"]["pearson"]
