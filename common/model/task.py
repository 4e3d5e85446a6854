"""The study's model: how to build it, and how to move its weights in and out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import nn

from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.model.checks import build_checked, check_training, check_weights
from fedtally.common.model.compute import best_device, seeded, to_device
from fedtally.common.model.layers import Layers, UnusableModelError, find_layers
from fedtally.common.model.presets import Standardise, build_preset
from fedtally.common.seeds import derive_seed
from fedtally.common.study.settings import PRESETS
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.tasks.task_type import TaskType
from fedtally.common.util.arrays import Arrays, Layout, layout_of
from fedtally.common.util.wording import listing


@dataclass(frozen=True)
class Task:
    """A study's model, known to be usable: how to build it, and what its layers are."""

    factory: Callable[[], nn.Module]
    """Builds a model with fresh weights."""
    shape: tuple[int, ...]
    """The shape of one example."""
    layers: Layers
    trainable: tuple[str, ...]
    """The names of the weights that are not frozen."""
    layout: Layout
    """The shape and dtype of each entry in the model's state_dict."""
    device: torch.device
    task_type: TaskType

    @property
    def weight_count(self) -> int:
        """The number of values in the model's state_dict."""
        return sum(math.prod(shape) for shape, _ in self.layout.values())

    def initial_weights(self, seed: int, validation: Examples) -> Arrays:
        """Return the weights that every member starts from.

        A `Standardise` layer takes its mean and deviation from the validation set.
        """
        model = self._build(derive_seed(seed, "initial model"))
        for module in model.modules():
            if isinstance(module, Standardise):
                module.fit(validation)
        return weights_of(model)

    def model(self, weights: Arrays) -> nn.Module:
        """Build a model with these weights, on the device and in evaluation mode.

        Any weights that are left out, such as the head, are freshly initialised.
        """
        model = self._build(0)
        state = {name: torch.tensor(array) for name, array in weights.items()}
        model.load_state_dict(model.state_dict() | state)
        return model.to(self.device)

    def without_head(self, weights: Arrays) -> Arrays:
        """Return the feature extractor's weights: all but those of the head."""
        prefixes = tuple(f"{name}." if name else "" for name in self.layers.head_names)
        return {name: array for name, array in weights.items() if not name.startswith(prefixes)}

    def _build(self, seed: int) -> nn.Module:
        with seeded(seed), torch.no_grad():
            model = self.factory().cpu()
            model.eval()
            self.layers.logits(model, torch.ones(2, *self.shape))  # gives lazy layers their weights
        return model


def weights_of(model: nn.Module) -> Arrays:
    """Return a copy of the model's state_dict as NumPy arrays."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


@lru_cache(maxsize=1)
def load_task(study: Study) -> Task:
    """Build the study's model once, check that it can be used, and return its `Task`.

    This runs the study's task.py, if the model is defined there.
    """
    data = study.settings.data
    name = study.settings.model.name
    task_file = study.task_file
    # An error names `source`, where the model is defined, and calls the model `model_words`.
    source: object
    model_words = f"the model {name}"
    factory: Callable[[], nn.Module]
    if name in PRESETS:
        version = study.settings.versions.of("presets")
        factory = partial(build_preset, name, data.shape, data.task_type.outputs, version)
        source = study.folder / SETTINGS_FILE
    elif study.in_memory_inputs and study.in_memory_inputs.factory:
        factory = study.in_memory_inputs.factory
        source = "model"
        model_words = "it"
    else:
        factory = partial(task_file.call, name)
        source = task_file.path

    failure = f"{model_words} can't be built and run on float32 inputs of shape {[2, *data.shape]}"
    with task_file.reporting_errors(failure, source), seeded(0):
        try:
            model = build_checked(factory)
            layers = find_layers(model, data.shape, data.task_type, study.settings.model.taps)
            check_weights(model)
            check_training(model, layers, torch.ones(2, *data.shape))
        except UnusableModelError as error:
            raise InputError(f"{source}: can't use {model_words}: {error}.") from error
    trainable = tuple(key for key, weight in model.named_parameters() if weight.requires_grad)
    layout = layout_of({key: tensor.numpy() for key, tensor in model.state_dict().items()})
    return Task(factory, data.shape, layers, trainable, layout, best_device(), data.task_type)


def check_model_on(study: Study, examples: Examples) -> None:
    """Run the model on the first examples, and raise an `InputError` if it fails.

    Real data can fail a model that a dummy batch passed, as with a token past its vocabulary.
    """
    task = load_task(study)
    first_rows = next(examples.chunks())
    batch = to_device(examples.inputs(first_rows), task.device)
    failure = f"the model fails on the first examples of {examples.source}"
    with study.task_file.reporting_errors(failure, "model"), torch.no_grad(), seeded(0):
        task.layers.logits(task.model({}), batch)


def require_layout(task: Task, weights: Arrays, source: str) -> None:
    """Raise an `InputError` unless the weights have the model's names, shapes and dtypes."""
    differing = sorted({name for name, _ in layout_of(weights).items() ^ task.layout.items()})
    if differing:
        raise InputError(
            f"{source}: these are not the model's state_dict. They differ in name, shape or type "
            f"at {listing(differing)}."
        )
