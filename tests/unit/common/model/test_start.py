"""`model.start`: a study that begins from a file's weights."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model

from fedtally.common.errors import InputError
from fedtally.common.model.file import model_file
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from tests.support import own_models
from tests.support.consortium import assert_same_weights

pytestmark = pytest.mark.patient

FILE = "start.safetensors"


def initial(consortium, seed=0, **settings):
    study = Study.load(consortium.study, settings)
    return load_task(study).initial_weights(seed, study.validation_set())


def started(consortium, seed=0, **settings):
    return initial(consortium, seed, **{"model.start": FILE}, **settings)


def test_a_model_file_gives_the_initial_weights_and_keeps_its_statistics(consortium):
    preset = {"model.name": "mlp"}
    trained = {name: array + 1 for name, array in initial(consortium, **preset).items()}
    settings = Study.load(consortium.study, preset).settings
    (consortium.study / FILE).write_bytes(model_file(trained, settings))
    assert "0.mean" in trained
    for seed in (0, 1):
        assert_same_weights(started(consortium, seed, **preset), trained)


def test_a_state_dict_may_have_tied_weights_and_half_precision(consortium):
    consortium.write_task("from tests.support.own_models import tied as net\n")
    saved = own_models.tied().bfloat16()
    save_model(saved, consortium.study / FILE)
    expected = {name: tensor.float().numpy() for name, tensor in saved.state_dict().items()}
    assert_same_weights(started(consortium), expected)


def test_a_mismatch_names_the_layers(consortium):
    state = {name: torch.tensor(array) for name, array in initial(consortium).items()}
    state["extra"] = state.pop("0.bias")
    state["2.weight"] = torch.zeros(5, 16)
    state["2.bias"][0] = np.nan
    save_file(state, consortium.study / FILE)
    with pytest.raises(InputError) as refusal:
        started(consortium)
    assert str(refusal.value).endswith(
        "it lacks 0.bias; the model has no extra; shapes differ at 2.weight ([5, 16], for the "
        "model's [3, 16]); it has NaN or infinity in 2.bias."
    )


def test_a_model_whose_classes_are_in_another_order_is_refused(consortium):
    other = Study.load(consortium.study, {"data.classes": ["2", "1", "0"]}).settings
    (consortium.study / FILE).write_bytes(model_file(initial(consortium), other))
    with pytest.raises(InputError, match=r"trained with another data\.classes"):
        started(consortium)


def test_a_pickle_a_missing_file_and_one_outside_the_study_are_refused(consortium):
    with pytest.raises(InputError, match="not there"):
        started(consortium)
    torch.save({}, consortium.study / FILE)
    with pytest.raises(InputError, match="never opened"):
        started(consortium)
    with pytest.raises(InputError, match="copy the file into the study's folder"):
        initial(consortium, **{"model.start": f"../{FILE}"})
