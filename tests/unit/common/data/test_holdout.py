"""Setting a site's holdout apart: the draw, and each way in which a site can choose its own."""

import hashlib
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from fedtally.common.data.examples import InMemoryData
from fedtally.common.data.loading import check_examples, check_site, read_site
from fedtally.common.data.spec import Column, DataSettings

ARRAYS = DataSettings(classes=("0", "1"), input="features", shape=(1,), holdout=0.25)
TABLE = DataSettings(
    classes=("0", "1"),
    input="table",
    shape=(1,),
    label_column="label",
    columns=(Column(name="dose", deviation=64),),
    holdout=0.25,
)
IMAGES = DataSettings(classes=("0", "1"), input="images", shape=(1, 2, 2), holdout=0.25)


def changed(spec, **settings):
    return DataSettings(**(dict(spec) | settings))


def numbers_in(examples):
    """Return the number that each example was made from. Every input here is one."""
    scale = {"features": 1, "table": 64, "images": 255}[examples.spec.input]
    inputs = examples.inputs(np.arange(len(examples))) if len(examples) else []
    return sorted(round(float(row.ravel()[0]) * scale) for row in inputs)


def parts(data, spec):
    found = check_site(data, spec)
    return numbers_in(found.passed()), numbers_in(found.holdout)


def arrays(numbers, labels):
    return InMemoryData("site", (np.array(numbers, np.float32)[:, None], np.array(labels)))


def frame(count, **more):
    return pd.DataFrame({"dose": np.arange(count), "label": np.arange(count) % 2} | more)


def save_image(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), number).save(path)


@pytest.mark.parametrize("seed", range(20))
def test_a_draw_parts_the_rows_and_takes_its_fraction_of_each_class(seed):
    rng = np.random.default_rng(seed)
    count, fraction = int(rng.integers(30, 200)), float(rng.uniform(0.05, 0.6))
    labels = rng.choice(3, count, p=[0.7, 0.25, 0.05])
    spec = changed(ARRAYS, classes=("0", "1", "2"), holdout=fraction)
    training, holdout = parts(arrays(range(count), labels), spec)
    assert sorted(training + holdout) == list(range(count))
    assert abs(len(holdout) - fraction * count) <= 0.5
    kept_back = np.bincount(labels[holdout], minlength=3)
    assert (np.abs(kept_back - fraction * np.bincount(labels, minlength=3)) < 1).all()
    assert set(labels[training]) == set(labels)

    order = rng.permutation(count)
    assert parts(arrays(order, labels[order]), spec) == (training, holdout)


def test_the_draw_is_the_same_in_every_release_and_on_every_machine():
    """A holdout that moved between a run and its resumption would have been trained on."""

    def hashed(content):
        return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")

    ranked = sorted(range(20), key=lambda n: hashed(b"%d 0" % hashed(struct.pack("<f", n))))
    assert parts(arrays(range(20), [0] * 20), ARRAYS)[1] == sorted(ranked[:5])


def test_a_larger_fraction_or_more_rows_leave_most_of_a_holdout_where_it_was():
    def holdout(count, fraction):
        site = arrays(range(count), np.arange(count) % 2)
        return set(parts(site, changed(ARRAYS, holdout=fraction))[1])

    assert holdout(200, 0.2) < holdout(200, 0.3)
    assert len(holdout(200, 0.2) - holdout(204, 0.2)) <= 4


def test_a_tables_draw_does_not_depend_on_how_it_was_saved(tmp_path):
    expected = parts(InMemoryData("site", frame(60)), TABLE)
    other_form = frame(60, exported="today").astype({"dose": float}).iloc[::-1, ::-1]
    other_form.to_csv(tmp_path / "site.csv", sep=";", decimal=",", float_format="%.2f")
    assert parts(tmp_path / "site.csv", TABLE) == expected


def test_equal_inputs_with_other_targets_are_drawn_alike_in_any_order():
    spec = changed(ARRAYS, task="regression", classes=())
    first, second = (
        sorted(check_site(arrays([0] * 80, targets), spec).holdout.labels)
        for targets in (np.arange(80.0), np.arange(80.0)[::-1])
    )
    assert first == second
    assert 25 < np.mean(first) < 55


def test_equal_rows_are_drawn_one_by_one():
    _, holdout = parts(arrays(np.arange(400) % 2, np.zeros(400, int)), ARRAYS)
    assert len(holdout) == 100
    assert 35 < sum(holdout) < 65


@pytest.mark.parametrize(
    ("settings", "targets"),
    [
        ({"task": "survival", "classes": ()}, lambda rare: np.c_[np.arange(80) + 1, rare]),
        ({"task": "multi-label"}, lambda rare: np.c_[np.arange(80) % 2, rare]),
    ],
)
def test_events_and_rare_labels_are_shared_out_too(settings, targets):
    found = check_site(arrays(range(80), targets(np.arange(80) < 8)), changed(ARRAYS, **settings))
    assert (found.faults, len(found.holdout), found.holdout.labels[:, 1].sum()) == ([], 20, 2)


def test_a_class_keeps_its_last_example_for_training():
    assert parts(arrays([0, 1], [0, 1]), changed(ARRAYS, holdout=0.9)) == ([0, 1], [])


def patients_table(tmp_path, patients):
    frame(len(patients), patient=patients).to_csv(tmp_path / "site.csv", index=False)
    return tmp_path / "site.csv", TABLE


def patients_archive(tmp_path, patients):
    numbers = np.arange(len(patients))
    np.savez(tmp_path / "site.npz", x=numbers[:, None], y=numbers % 2, patient=patients)
    return tmp_path / "site.npz", ARRAYS


def patients_images(tmp_path, patients):
    for number in range(len(patients)):
        save_image(tmp_path / f"{number}.png", number)
    table = frame(len(patients), patient=patients).rename(columns={"dose": "scan", "label": "dx"})
    table.iloc[::-1].to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path, IMAGES


@pytest.mark.parametrize("lay_out", [patients_table, patients_archive, patients_images])
def test_a_patients_rows_stay_on_one_side(tmp_path, lay_out):
    patients = np.random.default_rng(0).permutation(np.arange(60) % 20)
    data, spec = lay_out(tmp_path, patients)
    spec = changed(spec, identifier_column="Patient")
    training, holdout = parts(data, spec)
    assert set(patients[training]).isdisjoint(patients[holdout])
    assert (len(set(patients[holdout])), len(training)) == (5, 45)
    assert check_site(data, spec).notes == []


def test_rows_without_an_identifier_are_drawn_alone_and_a_lacking_column_is_a_fault():
    spec = changed(TABLE, identifier_column="patient")
    found = check_site(InMemoryData("site", frame(40, patient=["", "NA"] * 20)), spec)
    assert len(found.holdout) == 10
    assert found.notes[0].startswith("site: 'patient' is blank in 40 rows.")
    [fault] = check_site(InMemoryData("site", frame(40)), spec).faults
    assert fault.startswith("site: it has no column 'patient'")


def test_an_identifier_is_never_an_input():
    with pytest.raises(ValueError, match="identifier-column can't be an input"):
        changed(TABLE, identifier_column="Dose")


def own_arrays(tmp_path, training=("x_train", "y_train"), holdout=("x_val", "y_val")):
    x, y = np.arange(10)[:, None], np.arange(10) % 2
    named = dict(zip(training + holdout, (x[:6], y[:6], x[6:], y[6:]), strict=True))
    np.savez(tmp_path / "site.npz", **named)
    return tmp_path / "site.npz", ARRAYS


def own_arrays_beside_plain_ones(tmp_path):
    return own_arrays(tmp_path, ("features", "labels"), ("X_valid", "Y_valid"))


def own_arrays_of_any_name(tmp_path):
    return own_arrays(tmp_path, ("train_features", "train_y"), ("features_val", "labels_val"))


def own_class_folders(tmp_path):
    for number in range(10):
        save_image(tmp_path / ("train", "Val")[number > 5] / f"{number % 2}/{number}.png", number)
    return tmp_path, IMAGES


def own_folders_with_one_label_table(tmp_path):
    for number in range(10):
        save_image(tmp_path / ("train", "val")[number > 5] / f"{number}.png", number)
    frame(10).rename(columns={"dose": "file"}).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path, IMAGES


def own_tables(tmp_path, names=("train.csv", "val.csv"), column="dose"):
    table = frame(10).rename(columns={"dose": column})
    table[:6].to_csv(tmp_path / names[0], index=False)
    table[6:].to_csv(tmp_path / names[1], index=False)
    return tmp_path, TABLE


def own_label_tables(tmp_path):
    for number in range(10):
        save_image(tmp_path / "scans" / f"{number}.png", number)
    return own_tables(tmp_path, column="file")[0], IMAGES


def own_named_table(tmp_path):
    (tmp_path / "site.toml").write_text('holdout-file = "2024.csv"')
    return own_tables(tmp_path, ("2023.csv", "2024.csv"))


def own_column(tmp_path, marks=("train", "0", "no") * 2 + ("val", "1", "Yes", "test")):
    (tmp_path / "site.toml").write_text('holdout-column = "part"')
    frame(10, part=marks).to_csv(tmp_path / "all.csv", index=False)
    return tmp_path, TABLE


def own_column_of_a_label_table(tmp_path):
    (tmp_path / "site.toml").write_text('holdout-column = "part"')
    numbers = np.arange(10)
    for number in numbers.tolist():
        save_image(tmp_path / f"{number}.png", number)
    one_hot = {"file": numbers, "0": 1 - numbers % 2, "1": numbers % 2, "part": 1 * (numbers > 5)}
    pd.DataFrame(one_hot).iloc[::-1].to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path, IMAGES


def own_frames(_tmp_path, keys=("train", "validation")):
    table = frame(10)
    return InMemoryData("site", dict(zip(keys, (table[:6], table[6:]), strict=True))), TABLE


def own_datasets(_tmp_path):
    items = [(torch.tensor([float(number)]), number % 2) for number in range(12)]
    return InMemoryData(
        "site", {"test": items[10:], "val": items[6:10], "train": items[:6]}
    ), ARRAYS


@pytest.mark.parametrize(
    "lay_out",
    [
        own_frames,
        own_datasets,
        own_arrays,
        own_arrays_beside_plain_ones,
        own_arrays_of_any_name,
        own_class_folders,
        own_folders_with_one_label_table,
        own_tables,
        own_label_tables,
        own_named_table,
        own_column,
        own_column_of_a_label_table,
    ],
)
def test_a_sites_own_split_wins(tmp_path, lay_out):
    data, spec = lay_out(tmp_path)
    assert parts(data, spec) == ([0, 1, 2, 3, 4, 5], [6, 7, 8, 9])
    found = read_site(data, spec)
    assert (found.is_own_split, found.notes) == (True, [])
    assert sorted(found.holdout.labels) == [0, 0, 1, 1]


def test_lists_of_files_beside_class_folders_are_no_split(tmp_path):
    for number in range(8):
        save_image(tmp_path / f"{number % 2}/{number}.png", number)
    (tmp_path / "train.txt").write_text("0/0.png")
    (tmp_path / "val.txt").write_text("1/1.png")
    [fault] = check_site(tmp_path, IMAGES).faults
    assert "no class folder holds train.txt and val.txt" in fault


def test_a_datasets_draw_outlasts_its_random_transforms():
    class Jittered(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, number):
            return number + torch.from_numpy(np.random.default_rng().random(1) / 4), number % 2

    training, holdout = parts(InMemoryData("site", Jittered()), ARRAYS)
    assert (sorted(training + holdout), len(holdout)) == (list(range(40)), 10)
    assert parts(InMemoryData("site", Jittered()), ARRAYS) == (training, holdout)


def test_without_the_setting_nothing_is_kept_back(tmp_path):
    data, spec = own_arrays(tmp_path)
    spec = changed(spec, holdout=None)
    found = check_site(data, spec)
    assert (len(found.examples), found.holdout) == (6, None)
    assert found.digest == check_examples(data, spec, "train").digest


def test_a_sites_digest_covers_its_holdout(tmp_path):
    data, spec = own_arrays(tmp_path)
    before = check_site(data, spec).digest
    saved = dict(np.load(data))
    np.savez(data, **(saved | {"x_val": saved["x_val"] + 1}))
    assert check_site(data, spec).digest not in (before, "")


def test_a_patient_on_both_sides_of_an_own_split_gets_a_note(tmp_path):
    data, spec = own_column(tmp_path)
    table = pd.read_csv(data / "all.csv").assign(patient=[1, 2, 3, 4, 5, 6, 6, 7, 8, 9])
    table.to_csv(data / "all.csv", index=False)
    [note] = check_site(data, changed(spec, identifier_column="patient")).notes
    assert "has 1 value of 'patient' on both sides" in note


def own_column_without_a_table(tmp_path):
    (tmp_path / "site.toml").write_text('holdout-column = "part"')
    return own_class_folders(tmp_path)


def with_site_file(text):
    def lay_out(tmp_path):
        data, spec = own_column(tmp_path)
        (data / "site.toml").write_text(text)
        return data, spec

    return lay_out


@pytest.mark.parametrize(
    ("lay_out", "fault"),
    [
        (lambda path: own_arrays(path, holdout=("x_val", "z")), "exactly one array named"),
        (lambda path: own_column(path, ["val"] * 10), "Leave some to train on"),
        (lambda path: own_column(path, ["0"] * 9 + ["maybe"]), "row 11 ('maybe')"),
        (lambda path: own_tables(path, ("val.csv", "holdout.csv")), "could each be its val part"),
        (lambda path: own_frames(path, ("val", "test")), "Give 'train'"),
        (lambda path: own_frames(path, ("train", "training")), "each part only once"),
        (lambda _: (InMemoryData("s", {"train": frame(8), "val": frame(8)}), TABLE), "repeats"),
        (own_column_without_a_table, "no table for its holdout-column"),
        (with_site_file('holdout-column = "prat"'), "Did you mean 'part'?"),
        (with_site_file('holdout-file = "none.csv"'), "there is no holdout-file 'none.csv'"),
        (with_site_file('holdout-file = "all.csv"'), "no table to train on"),
        (with_site_file('holdout-file = "../all.csv"'), "a file in this folder"),
        (with_site_file('holdout-file = "a.csv"\nholdout-column = "part"'), "and not both"),
    ],
)
def test_a_faulty_own_split_is_named(tmp_path, lay_out, fault):
    [found] = check_site(*lay_out(tmp_path)).faults
    assert fault in found
