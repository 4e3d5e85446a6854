from dataclasses import replace

import pytest
import torch
from safetensors.numpy import save_file

from fedtally.client.training import fit
from fedtally.common.data.loading import read_examples
from fedtally.common.model.inference import run_inference
from fedtally.common.model.task import load_task, weights_of
from fedtally.common.protocol.requests import Train
from fedtally.common.study.settings import AmalgamationSettings
from fedtally.common.study.study import Study
from fedtally.server.evidence.amalgamation.batches import (
    Teacher,
)
from fedtally.server.evidence.amalgamation.student import Amalgamator
from tests.support.consortium import blobs


@pytest.fixture
def amalgamation(consortium):
    """An amalgamator, and five teachers that each know only two of the three classes."""
    study = Study.load(consortium.study)
    task, validation = replace(load_task(study), device=torch.device("cpu")), study.validation_set()
    initial, teachers = task.initial_weights(0, validation), []
    for number in range(5):
        consortium.add("site", **blobs(60, number, classes=(number % 3, (number + 1) % 3)))
        examples = read_examples(consortium.sites / "site.npz", study.settings.data, "train")
        model = task.model(initial)
        fit(model, task.layers, examples, Train.for_teacher(60, study.settings), seed=number)
        weights = weights_of(model)
        path = consortium.root / f"{number}.safetensors"
        save_file(weights, path)
        teachers.append(Teacher(path, run_inference(task, weights, validation).predictions))
    rules = AmalgamationSettings(min_steps=100, learning_rate=0.02)
    return Amalgamator(task, initial, validation, rules, seed=0), teachers
