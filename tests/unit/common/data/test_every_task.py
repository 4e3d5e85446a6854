"""Every task's targets, and named inputs, from archives, arrays and torch Datasets."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from fedtally.common.data import npz
from fedtally.common.data.examples import Hints, InMemoryData
from fedtally.common.data.loading import check_examples, read_examples
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.study.drafting import draft_study

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3)).astype(np.float32)
TIMES = np.array([5.0, 1.5, 3.0, 9.0])
EVENTS = np.array([True, False, True, False])
FLAGS = np.array([[1, 0], [0, np.nan], [1, 1], [0, 0]])
TARGETS = {
    "classification": np.array([0, 1, 1, 0]),
    "regression": TIMES,
    "multi-label": FLAGS,
    "survival": np.column_stack([TIMES, EVENTS]),
}
TOKENS = {
    "input_ids": np.array([[7, 2**24, 0], [9, 4, 5], [1, 0, 0], [3, 3, 3]]),
    "attention_mask": np.array([[1, 1, 0], [1, 1, 1], [1, 0, 0], [1, 1, 1]]),
}
JOINED = np.hstack(list(TOKENS.values()))
LABELS = TARGETS["classification"]


class Archive(dict):
    """Arrays that a test gives as an .npz file."""


@pytest.fixture
def given(tmp_path):
    def as_data(content):
        if not isinstance(content, Archive):
            return InMemoryData("site", content)
        np.savez(tmp_path / "site.npz", **content)
        return tmp_path / "site.npz"

    return as_data


def study_of(data, task="classification"):
    return DataSettings.model_validate(draft_study(data, None, Hints(task=task), None).data)


def contents(data, spec, labelled=True):
    examples = check_examples(data, spec, "val", labelled).passed()
    return examples.inputs(np.arange(len(examples))), examples.labels


def assert_reads_as(data, task, inputs, targets):
    spec = study_of(data, task)
    read_inputs, read_targets = contents(data, spec)
    np.testing.assert_allclose(read_inputs, inputs, rtol=1e-6)
    np.testing.assert_array_equal(read_targets, targets)
    return spec


def items(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize(
    "form",
    [
        lambda y: Archive(features=X, labels=y),
        lambda y: Archive(x=X, targets=y, site=np.arange(4)),
        lambda y: Archive(x_val=X, val_targets=y, test_targets=y[:1]),
        lambda y: (X, y),
        lambda y: {"features": X, "targets": y},
        lambda y: TensorDataset(torch.tensor(X), torch.tensor(y)),
        lambda y: items(path=["a", "b", "c", "d"], target=y, signal=X),
    ],
)
def test_targets_in_each_form(given, task, form):
    assert_reads_as(given(form(TARGETS[task])), task, X, TARGETS[task])


@pytest.mark.parametrize(
    "content",
    [
        Archive(features=X, event=EVENTS, time=TIMES),
        Archive(features=X, times=TIMES[:, None], events=EVENTS.astype(int)),
        {"x": X, "event": EVENTS, "time": TIMES},
        (X, pd.DataFrame({"event": EVENTS, "time": TIMES})),
        (X, np.rec.fromarrays([EVENTS, TIMES], names="event,time")),
        TensorDataset(*map(torch.tensor, (X, TIMES, EVENTS))),
        items(event=EVENTS, x=X, time=TIMES),
    ],
)
def test_times_and_events_apart(given, content):
    assert_reads_as(given(content), "survival", X, TARGETS["survival"])


FRAME = pd.DataFrame(X, columns=["age", "dose", "weight"])


@pytest.mark.parametrize(
    ("task", "labels"),
    [
        *TARGETS.items(),
        ("multi-label", pd.DataFrame(FLAGS)),
        ("survival", pd.DataFrame({"Event": EVENTS, "Time": TIMES}, index=[9, 8, 7, 6])),
        ("survival", pd.DataFrame({"days": TIMES, "died": EVENTS})),
        ("survival", np.rec.fromarrays([EVENTS, TIMES], names="event,time")),
    ],
)
def test_targets_beside_a_dataframe(given, task, labels):
    spec = study_of(given((FRAME, labels)), task)
    assert [column.name for column in spec.columns] == list(FRAME)
    for each in (labels, TARGETS[task]):
        np.testing.assert_array_equal(contents(given((FRAME, each)), spec)[1], TARGETS[task])
    with pytest.raises(InputError, match=r"4 examples, and labels of shape \[4, 3\]"):
        contents(given((FRAME, X)), spec)


@pytest.mark.parametrize("inputs", [X, FRAME])
def test_named_labels_are_matched_by_name(given, inputs):
    labels = pd.DataFrame(FLAGS, columns=["toxic", "soluble"])
    spec = study_of(given((inputs, labels)), "multi-label")
    assert spec.classes == ("toxic", "soluble")
    np.testing.assert_array_equal(contents(given((inputs, labels.iloc[:, ::-1])), spec)[1], FLAGS)
    with pytest.raises(InputError, match="no column 'soluble'"):
        contents(given((inputs, labels.rename(columns={"soluble": "stable"}))), spec)


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        ("survival", Archive(features=X, time=TIMES), "or both time and event"),
        ("survival", Archive(features=X, time=TIMES, event=EVENTS[:3]), "4 times and 3 events"),
        ("survival", list(zip(X, TIMES, strict=True)), "Give 2 values an example"),
        ("regression", [(X[0], 1.0), (X[1], [1.0, 2.0])], r"example 1 .* shape \[2\]"),
        ("regression", [(X[0], 1.0), (X[1],)], "it lacks targets"),
        ("regression", [(X[0], 1.0), (X[1], np.nan)], "NaN or infinite in row 1"),
        ("classification", Archive(images=X[:, None], masks=X[:, None]), "--task segmentation"),
        ("classification", (X[:, None], np.ones((4, 2, 3))), "--task segmentation"),
    ],
)
def test_bad_targets_name_their_cause(given, task, content, message):
    with pytest.raises(InputError, match=message):
        contents(given(content), study_of(given(content), task))


@pytest.mark.parametrize(
    "content",
    [
        Archive(**TOKENS, labels=LABELS, site=np.arange(4)),
        TOKENS | {"labels": LABELS, "text": ["a", "b", "c", "d"]},
        ({name: array.tolist() for name, array in TOKENS.items()}, LABELS),
        items(**TOKENS, labels=torch.tensor(LABELS), text=["a", "b", "c", "d"]),
        list(zip(items(**TOKENS), LABELS, strict=True)),
    ],
)
def test_named_inputs_become_fields(given, content):
    spec = assert_reads_as(given(content), "classification", JOINED, LABELS)
    fields = [(field.name, field.shape, field.integer) for field in spec.fields]
    assert fields == [("input_ids", (3,), True), ("attention_mask", (3,), True)]


@pytest.mark.parametrize("form", [Archive, dict, items])
def test_fields_are_read_by_name_without_labels_too(given, form, monkeypatch):
    monkeypatch.setattr(npz, "_BYTES_IN_MEMORY", 0)
    spec = study_of(given((TOKENS, LABELS)))
    reversed_order = given(form(**dict(reversed(TOKENS.items()))))
    np.testing.assert_array_equal(contents(reversed_order, spec, labelled=False)[0], JOINED)


def test_fields_of_any_shape_and_a_mask_that_is_no_target(given):
    data = given(items(signal=X.reshape(4, 1, 3), age=TIMES, mask=EVENTS, target=TIMES))
    spec = assert_reads_as(data, "regression", np.column_stack([X, TIMES, EVENTS]), TIMES)
    assert [(f.shape, f.integer) for f in spec.fields] == [((1, 3), False), ((), False), ((), True)]


def test_a_dict_of_an_input_and_a_label_under_any_names_has_no_fields(given):
    spec = assert_reads_as(given(items(img=X, cls=LABELS)), "classification", X, LABELS)
    assert spec.fields == ()


RAGGED = [[1, 2, 3], [1], [1, 2], [1, 2, 3]]


@pytest.mark.parametrize(
    ("form", "changes", "message"),
    [
        (items, {"input_ids": RAGGED}, r"example 1 .*'input_ids' has the shape \[1\].* Pad"),
        (dict, {"input_ids": RAGGED}, "'input_ids'.* Pad"),
        (Archive, {"input_ids": np.array(RAGGED, object)}, "input_ids.* Pad"),
        (Archive, {"input_ids": JOINED}, r"\[6\], and the study's has \[3\]. Pad"),
        (Archive, {"input_ids": TOKENS["input_ids"] + 1}, "holds 16777217, and must hold whole"),
        (items, {"input_ids": TOKENS["input_ids"] + 1}, "holds 16777217, and must hold whole"),
        (dict, {"input_ids": X}, "must hold whole numbers"),
        (dict, {"input_ids": JOINED[:3, :3]}, "3 in 'input_ids' and 4 in 'attention_mask'"),
        (dict, {}, "it lacks 'input_ids'"),
        (items, {}, "it lacks 'input_ids'"),
        (Archive, {}, "exactly one array named input_ids"),
    ],
)
def test_bad_fields_get_one_fault(given, form, changes, message):
    spec = study_of(given((TOKENS, LABELS)))
    data = given(form(attention_mask=TOKENS["attention_mask"], labels=LABELS, **changes))
    with pytest.raises(InputError, match=message) as raised:
        read_examples(data, spec, "train")
    assert len(raised.value.faults) == 1


MASKS = (RNG.random((4, 6, 5)) < 0.4).astype(np.uint8)
PIXELS = RNG.integers(256, size=(4, 3, 6, 5), dtype=np.uint8)


@pytest.mark.parametrize("images", [PIXELS, np.moveaxis(PIXELS, 1, -1)])
@pytest.mark.parametrize(
    "masks", [MASKS, MASKS == 1, 255 * MASKS, MASKS[:, None] * 1.0, MASKS[..., None].astype(int)]
)
def test_masks_as_people_save_them(given, images, masks):
    data = given(Archive(images=images, masks=masks, labels=LABELS))
    spec = assert_reads_as(data, "segmentation", PIXELS / 255, MASKS)
    assert (spec.classes, spec.input) == (("0", "1"), "images")
    assert_reads_as(given(items(mask=masks, image=images)), "segmentation", PIXELS, MASKS)


@pytest.mark.parametrize("depth", [2, 3, 9])
@pytest.mark.parametrize("channels", [None, "first", "last"])
def test_a_volumes_depth_is_never_taken_for_channels(given, depth, channels):
    volumes = RNG.integers(-1000, 3000, (4, 2 if channels else 1, depth, 6, 5), np.int16)
    masks = RNG.integers(3, size=(4, depth, 6, 5))
    saved = {None: volumes[:, 0], "first": volumes, "last": np.moveaxis(volumes, 1, -1)}[channels]
    for content in (Archive(images=saved, masks=masks), list(zip(saved, masks, strict=True))):
        spec = assert_reads_as(given(content), "segmentation", volumes, masks)
        np.testing.assert_array_equal(contents(given(saved), spec, labelled=False)[0], volumes)


def test_a_study_may_name_the_values_of_its_masks(given):
    spec = DataSettings(
        task="segmentation", classes=("tissue", "lesion"), input="images", shape=(3, 6, 5)
    )
    for masks in (MASKS, 255 * MASKS):
        np.testing.assert_array_equal(contents(given((PIXELS, masks)), spec)[1], MASKS)


@pytest.mark.parametrize(
    ("masks", "at_init", "at_a_site"),
    [
        (MASKS[:, :5], "a mask of its own size", r"\[5, 5\], and the study's have \[6, 5\]"),
        (MASKS / 2, "hold 0.5, and a class is a whole number", "hold 0.5"),
        (MASKS - np.int8(1), "hold -1", "hold -1"),
        (MASKS.astype(str), "must hold numbers", "must hold numbers"),
        (MASKS * 0, "0 throughout", None),
        (np.stack([MASKS] * 3, -1), "as colour pictures do", "one value a pixel"),
        (MASKS * np.array([1, 1, 7, 1])[:, None, None], None, "hold 7, in row 2 "),
        (MASKS[:3], None, "4 examples and 3 labels"),
    ],
)
def test_bad_masks_name_their_cause(given, masks, at_init, at_a_site):
    images = np.moveaxis(PIXELS, 1, -1)
    spec = study_of(given((images, MASKS)), "segmentation")
    if at_init:
        with pytest.raises(InputError, match=at_init):
            study_of(given((images, masks)), "segmentation")
    if at_a_site:
        with pytest.raises(InputError, match=at_a_site):
            contents(given((images, masks)), spec)


def test_a_dataset_that_moves_its_masks_at_random_is_refused(given):
    class Shifting:
        def __len__(self):
            return 4

        def __getitem__(self, row):
            shift = int(torch.randint(5, ()))
            return np.roll(PIXELS[row], shift, -1), np.roll(MASKS[row], shift, -1)

    data = given(Shifting())
    [fault] = check_examples(data, study_of(data, "segmentation"), "train").faults
    assert "its masks change from one reading to the next" in fault
