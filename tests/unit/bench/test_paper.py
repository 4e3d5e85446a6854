"""The paper's federations and experiments, with scikit-learn's digits in place of its data sets."""

import struct

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from torchvision import datasets

from fedtally.bench.paper import Source, paper_cases
from fedtally.bench.public_data import load_pools
from fedtally.bench.retraining import train_each
from fedtally.bench.stacks import train_stacked
from fedtally.common.errors import InputError
from fedtally.server.valuation.game import all_coalitions
from tests.support.consortium import fedtally, read_csv

pytestmark = pytest.mark.patient

DIGITS = load_digits()
PIXELS, LABELS = np.round(DIGITS.images * 255 / 16).astype(np.uint8), DIGITS.target
BRIEF = {"training.rounds": 8, "amalgamation.min-steps": 60, "amalgamation.epochs": 2}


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


def source(data, out, examples=50):
    return Source(data, False, "small", examples, 1, out)


def bench(command, data, out, *flags, **settings):
    sets = [f"--set={key}={value}" for key, value in (BRIEF | settings).items()]
    result = fedtally("bench", command, "--data", data, "--out", out, *sets, *flags)
    assert result.exit_code == 0, result.output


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


def test_training_a_stack_gives_what_training_each_gives(data, tmp_path):
    recipe = {"training.rounds": 2, "training.local-epochs": 2, "training.momentum": 0.5}
    [case] = paper_cases(source(data, tmp_path), ["cifar10-noniid"], [0.4], recipe)
    np.savez(path := case.sites[0][1], **{key: array[:20] for key, array in np.load(path).items()})
    experiment, coalitions = case.open(), all_coalitions(5)[[1, 6, 13, 31]]
    pairs = zip(
        train_stacked(experiment, coalitions, 7), train_each(experiment, coalitions, 7), strict=True
    )
    for stacked, plain in pairs:
        for key, array in plain.items():
            np.testing.assert_allclose(stacked[key], array, atol=1e-5, strict=True)


def test_class_folders_and_stanfords_layout(tmp_path):
    def save(path, grey):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64), (grey,) * 3).save(path, "PNG")

    root = tmp_path / "tiny-imagenet-200"
    for number in range(52):
        save(root / f"train/n{number:02}/images/a.JPEG", number)
        (root / f"train/n{number:02}/boxes.txt").touch()
    for name in "abc":
        save(root / f"val/images/{name}.JPEG", ord(name))
    (root / "val/val_annotations.txt").write_text(
        "a.JPEG\tn07\t0\nb.JPEG\tn51\t0\nc.JPEG\tn02\t0\n"
    )
    train, test = load_pools("tiny-imagenet", tmp_path, download=False)
    assert train.images(np.arange(50), (3, 1, 1))[:, 0, 0, 0].tolist() == train.labels.tolist()
    assert (test.labels.tolist(), test.images(np.arange(2), (1, 1, 1)).ravel().tolist()) == (
        [7, 2],
        [97, 99],
    )

    for split, grey in (("train", 1), ("test", 2)):
        save(tmp_path / f"cifar10/{split}/cat/0.jpg", grey)
    assert [p.image(0, (1, 1, 1)).item() for p in load_pools("cifar10", tmp_path, False)] == [1, 2]


def test_nothing_is_downloaded_unless_asked(tmp_path, monkeypatch):
    def fetch(dataset):
        (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True, exist_ok=True)
        for split in ("train", "t10k"):
            header = struct.pack(">4I", 2051, 3, 8, 8)
            (raw / f"{split}-images-idx3-ubyte").write_bytes(header + PIXELS[:3].tobytes())
            (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I3B", 2049, 3, 0, 1, 2))

    monkeypatch.setattr(datasets.MNIST, "download", fetch)
    monkeypatch.delattr(datasets.CIFAR10, "download")
    monkeypatch.delattr(datasets.utils, "download_and_extract_archive")
    for name in ("mnist", "cifar10", "tiny-imagenet"):
        with pytest.raises(InputError, match="--download fetches it"):
            load_pools(name, tmp_path, download=False)
    for download in (True, False):
        train, _ = load_pools("mnist", tmp_path, download)
        assert np.array_equal(train.images(np.arange(3), (1, 8, 8))[:, 0], PIXELS[:3])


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


def test_images_in_another_layout_or_none_at_all_are_refused(tmp_path):
    arrays = {"images": np.zeros((4, 3, 8, 8), np.uint8), "labels": np.arange(4)}
    named = {f"{split}_{key}": a for split in ("train", "test") for key, a in arrays.items()}
    np.savez(tmp_path / "cifar10.npz", **named)
    (tmp_path / "mnist/train").mkdir(parents=True)
    for name, message in (("cifar10", "height x width x 3"), ("mnist", "a folder of images")):
        result = fedtally(
            "bench", "methods", "--paper", name, "--data", tmp_path, "--out", tmp_path
        )
        assert (result.exit_code, message in result.output) == (2, True)


def test_fractions_that_round_to_one_federation_count_once(data, tmp_path):
    cases = paper_cases(source(data, tmp_path), ["cifar10-noniid"], [0, 0.05, 0.2], {})
    assert [case.label for case in cases] == ["0 faulty", "1 faulty"]


@pytest.mark.slow
def test_a_small_run_of_the_papers_table_on_two_workers(data, tmp_path):
    flags = ("--paper", "cifar10-noniid", "--examples", 200, "--faulty", 0.4, "--faulty", 0.8)
    bench("methods", data, tmp_path, *flags, "--seeds", 2, "--workers", 2)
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


@pytest.mark.slow
def test_a_small_run_of_the_weights(data, tmp_path):
    flags = ("--paper", "cifar10-noniid", "--examples", 200, "--seeds", 1, "--workers", 1)
    bench("selection", data, tmp_path, *flags)
    gains = {row["plan"]: float(row["gain"]) for row in read_csv(tmp_path / "selection.csv")}
    assert gains.pop("size") == 0
    assert list(gains) == ["static", "dynamic", "static, by forecast", "fitted"]
    assert min(gains["static"], gains["static, by forecast"], gains["fitted"]) > 0.005

    [study] = tmp_path.glob("federations/*/study")
    (sites := tmp_path / "sites").mkdir()
    for path in study.parent.glob("*/member*"):
        (sites / path.name).symlink_to(path)
    sets = [f"--set={key}={value}" for key, value in BRIEF.items()]
    fedtally(
        "simulate", study, "--sites", sites, "--out", tmp_path / "run", "--runtime", "inline", *sets
    )
    by_size = [
        row["accuracy"] for row in read_csv(tmp_path / "rounds.csv") if row["plan"] == "size"
    ]
    assert by_size == [row["accuracy"] for row in read_csv(tmp_path / "run/history.csv")]


@pytest.mark.slow
def test_a_small_run_of_the_selection_schemes(data, tmp_path):
    flags = ("--dirichlet", 0.001, "--examples", 400, "--seeds", 1, "--workers", 1)
    brief = {"training.rounds": 20, "amalgamation.min-steps": 20, "valuation.max-coalitions": 1}
    bench("selection", data, tmp_path, *flags, **brief)
    final = {row["plan"]: float(row["accuracy"]) for row in read_csv(tmp_path / "selection.csv")}
    assert len(read_csv(tmp_path / "rounds.csv")) == 4 * 20
    assert final["clustered-prototype"] > final["multinomial"] > 0.2
    Image.open(tmp_path / "selection.png").verify()
