"""Codes and strays in arrays."""

import numpy as np
import pytest

from fedtally.api.in_memory import in_memory_study
from fedtally.common.data.examples import InMemoryData
from fedtally.common.errors import InputError
from fedtally.common.study.drafting import new_study_settings
from fedtally.common.study.options import hints_of


def arrays(code=None, seed=0):
    features = np.random.default_rng(seed).normal(37, 1, (200, 3)).astype(np.float32)
    if code is not None:
        features[::20, 1] = code
    return features, np.arange(200) % 2


def study_of(validation, missing=(), task=None):
    columns = {"label_columns": (), "time_column": "", "text_column": "", "kinds": {}}
    hints = hints_of(task=task, settings={}, missing=missing, **columns)
    return in_memory_study(validation, None, "linear", new_study_settings(), hints)


def inputs(examples):
    return examples.inputs(np.arange(len(examples)))


def test_sound_features_reach_the_model_as_they_are():
    study = study_of(arrays())
    assert study.settings.data.features == ()
    assert study.check(InMemoryData("site", arrays(seed=1))).notes == []


def test_a_code_is_named_and_capped_so_that_it_flattens_nothing(caplog):
    study = study_of(arrays(-99.9))
    assert "feature 1 (counting from 0) has -99.9 in 10 rows" in caplog.text
    read = inputs(study.validation_set())
    assert read[:, 1].std() < 2.5  # and 30 uncapped
    np.testing.assert_array_equal(
        np.delete(read, np.s_[::20], 0), np.delete(arrays()[0], np.s_[::20], 0)
    )
    found = study.check(InMemoryData("site", arrays(9999, seed=1)))
    assert "feature 1 (counting from 0) has 9999 in 10 rows" in found.notes[0]
    assert inputs(found.passed()).max() < 47


@pytest.mark.parametrize("declared", ["-99.9", "1=-99.9"])
def test_a_declared_code_is_filled_with_the_median(declared):
    study = study_of(arrays(-99.9), [declared])
    site = arrays(-99.9, seed=1)
    found = study.check(InMemoryData("site", site))
    median = np.median(np.delete(arrays()[0][:, 1], np.s_[::20]))
    assert (found.notes, inputs(found.passed())[::20, 1]) == ([], pytest.approx([median] * 10))
    assert site[0][0, 1] == np.float32(-99.9)


def test_codes_that_nothing_could_fill_are_refused():
    with pytest.raises(InputError, match="Give an index from 0 to 2"):
        study_of(arrays(), ["temp=0"])
    with pytest.raises(InputError, match="only a table, or an array"):
        study_of((np.zeros((4, 8, 8), np.uint8), [0, 1, 0, 1]), [-999])


def test_a_code_among_an_arrays_targets_is_named(caplog):
    pair = (arrays()[0], arrays(-999, seed=1)[0][:, 1])
    study = study_of(pair, task="regression")
    assert "its target has -999 in 10 rows" in caplog.text
    assert "its target has -999 in 10 rows" in study.check(InMemoryData("site", pair)).notes[0]
