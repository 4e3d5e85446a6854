"""Ready-made models, and trained ones with the study's own way of reading data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fedtally.api.data import AnyData, Location
from fedtally.api.in_memory import UserModel, as_data, model_factory
from fedtally.common.data.examples import Examples
from fedtally.common.data.images.decoding import IMAGE_SUFFIXES
from fedtally.common.data.images.folders import read_unlabelled
from fedtally.common.data.loading import check_examples
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.model.file import read_model_file
from fedtally.common.model.inference import batches_of, predict_logits
from fedtally.common.model.presets import build_preset
from fedtally.common.model.task import Task, load_task, require_layout
from fedtally.common.study.settings import PRESETS, ModelSettings, Settings, ValuationSettings
from fedtally.common.study.study import InMemoryInputs, Study
from fedtally.common.util.progress import log


def preset(name: str, shape: Sequence[int], classes: int) -> nn.Module:
    """Build the untrained model `mlp`, `cnn` or `resnet18` for inputs of `shape`."""
    return build_preset(name, tuple(shape), classes)


class TrainedModel:
    """A trained model that reads data as its study did. `load_model` returns one."""

    def __init__(self, module: nn.Module, task: Task, spec: DataSettings) -> None:
        self.module = module
        """The torch model, in evaluation mode."""
        self.classes = spec.classes
        self._task = task
        self._spec = spec

    def inputs(self, data: AnyData) -> NDArray[np.float32]:
        """Return the data as `module` takes it: filled, scaled and encoded as in training."""
        examples = self._read(data)
        return np.asarray(examples.inputs(np.arange(len(examples))), np.float32)

    def probabilities(self, data: AnyData) -> NDArray[np.float32]:
        """Return the probabilities: a row for each example, and a column for each of `classes`."""
        batches = batches_of(self._read(data), self._task.device)
        return predict_logits(self._task, self.module, batches).softmax(1).cpu().numpy()

    def predict(self, data: AnyData) -> list[str]:
        """Return the likeliest class of each example."""
        return [self.classes[index] for index in self.probabilities(data).argmax(axis=1)]

    def _read(self, data: AnyData) -> Examples:
        given = as_data("data", data)
        spec = self._spec
        if isinstance(given, Path) and spec.loader:
            raise InputError(
                f"{given}: the study reads paths with {spec.loader}, which the model's file "
                "doesn't hold. Give the Dataset that it returns."
            )
        if isinstance(given, Path) and given.suffix.lower() in IMAGE_SUFFIXES and given.is_file():
            return read_unlabelled(given.parent, [given.name], spec)
        data_check = check_examples(given, spec, "test", labelled=False)
        for note in data_check.notes:
            log.warning("%s", note)
        return data_check.passed()


def load_model(path: Location, model: UserModel | None = None) -> TrainedModel:
    """Open a trained model's file. It holds no code, so give `model` unless it is a preset."""
    weights, card = read_model_file(Path(path))
    if (model is None) != (card.model in PRESETS):
        fix = "Leave model= out" if card.model in PRESETS else "Give that function as model="
        raise InputError(f"{path}: its model is {card.model}. {fix}.")
    settings = Settings(
        data=card.data,
        model=ModelSettings(name=card.model),
        valuation=ValuationSettings(metric=card.data.task_type.metrics[0]),
        versions=card.versions,
    )
    task = load_task(
        Study.in_memory(InMemoryInputs(None if model is None else model_factory(model)), settings)
    )
    require_layout(task, weights, str(path))
    return TrainedModel(task.model(weights), task, card.data)
