"""The study's model: how to build it, and the weights that it starts from."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import torch
from torch import nn

from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.model.checks import build_checked, check_training, check_weights
from fedtally.common.model.compute import seeded, to_device
from fedtally.common.model.device import best_device
from fedtally.common.model.frozen import NOTHING_FROZEN, Frozen
from fedtally.common.model.layers import Layers, UnusableModelError, find_layers
from fedtally.common.model.packages import require_packages
from fedtally.common.model.presets import Standardise, build_preset
from fedtally.common.model.start import read_start
from fedtally.common.model.weights import fingerprint_of, frozen_names, hold_back, load_weights
from fedtally.common.model.weights import weights_of as weights_of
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
    """The shape and dtype of each array that is sent and stored."""
    device: torch.device
    task_type: TaskType
    start: Arrays
    """The weights in `model.start`, or nothing."""
    frozen: Frozen
    """The weights that are not sent. A random one is drawn alike whatever the study's seed."""
    input_mean: tuple[float, ...] = ()
    """The study's `data.input-mean`."""
    input_deviation: tuple[float, ...] = ()
    is_preset: bool = False
    """Whether a copy is known to be as good as another build, which draws every weight anew."""

    @property
    def weight_count(self) -> int:
        """The number of values that are sent for one model."""
        return sum(math.prod(shape) for shape, _ in self.layout.values())

    def initial_weights(self, seed: int, validation: Examples | None) -> Arrays:
        """Return the weights that every member starts from.

        A `Standardise` layer takes its mean and deviation from `model.start`, or else from the
        study's settings, or else from any validation set.
        """
        if self.start:
            return weights_of(self._build(0))
        model = self._build(derive_seed(seed, "initial model"))
        for module in model.modules():
            if isinstance(module, Standardise) and self.input_mean:
                module.set_scale(self.input_mean, self.input_deviation)
            elif isinstance(module, Standardise) and validation is not None:
                module.fit(validation)
        return weights_of(model)

    def model(self, weights: Arrays) -> nn.Module:
        """Build a model with these weights, on the device and in evaluation mode.

        Any weights that are left out, such as the head or frozen ones, are as it is built.
        """
        model = deepcopy(self._built_once) if self.is_preset else self._build(0)
        load_weights(model, weights)
        return model.to(self.device)

    def without_head(self, weights: Arrays) -> Arrays:
        """Return the feature extractor's weights: all but those of the head."""
        prefixes = tuple(f"{name}." if name else "" for name in self.layers.head_names)
        return {name: array for name, array in weights.items() if not name.startswith(prefixes)}

    @cached_property
    def _built_once(self) -> nn.Module:
        return self._build(0)

    def _build(self, seed: int) -> nn.Module:
        with seeded(seed), torch.no_grad(), _without_load_report():
            model = self.factory().cpu()
            model.eval()
            self.layers.logits(model, self.layers.inputs.dummy_batch(2))  # fills lazy layers
        if self.start:
            load_weights(model, self.start)
        hold_back(model, self.frozen)
        return model


@contextmanager
def _without_load_report() -> Iterator[None]:
    """Keep transformers from repeating what it said of the weights at the first build."""
    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@lru_cache(maxsize=1)
def load_task(study: Study) -> Task:
    """Build the study's model once, check that it can be used, and return its `Task`.

    This runs the study's task.py, if the model is defined there.
    """
    require_packages(study.settings.model.packages)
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

    given = f"float32 inputs of shape {[2, *data.shape]}"
    if data.fields:
        given = f"the inputs {listing([field.name for field in data.fields])}"
    failure = f"{model_words} can't be built and run on {given}"
    with task_file.reporting_errors(failure, source), seeded(0):
        try:
            return _checked_task(study, factory)
        except UnusableModelError as error:
            raise InputError(f"{source}: can't use {model_words}: {error}.") from error


def _checked_task(study: Study, factory: Callable[[], nn.Module]) -> Task:
    data = study.settings.data
    settings = study.settings.model
    model = build_checked(factory)
    layers = find_layers(model, data, settings.taps)
    check_weights(model)
    start: Arrays = {}
    if settings.start:
        start = read_start(study.folder / settings.start, model, data)
        load_weights(model, start)

    frozen = NOTHING_FROZEN
    if settings.send == "trainable":
        frozen = fingerprint_of(model, frozen_names(model))
    check_training(model, layers)
    # A weight can change without a gradient, as a moving average does, and must then be sent.
    frozen = frozen.without(frozen.differing(fingerprint_of(model, frozen.names).fingerprint))

    state = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    return Task(
        factory=factory,
        shape=data.shape,
        layers=layers,
        trainable=tuple(key for key, weight in model.named_parameters() if weight.requires_grad),
        layout=layout_of(frozen.left_out_of(state)),
        device=best_device(),
        task_type=data.task_type,
        start=start,
        frozen=frozen,
        input_mean=data.input_mean,
        input_deviation=data.input_deviation,
        is_preset=settings.name in PRESETS,
    )


def check_model_on(study: Study, examples: Examples) -> None:
    """Run the model on the first examples, and raise an `InputError` if it fails.

    Real data can fail a model that a dummy batch passed, as with a token past its vocabulary.
    """
    task = load_task(study)
    first_rows = next(examples.chunks())[: task.layers.max_rows]
    batch = to_device(examples.inputs(first_rows), task.device)
    failure = f"the model fails on the first examples of {examples.source}"
    with study.task_file.reporting_errors(failure, "model"), torch.no_grad(), seeded(0):
        model = task.model({})
        rebuilt = fingerprint_of(model, task.frozen.names)
        task.layers.logits(model, batch)
    if changed := task.frozen.differing(rebuilt.fingerprint):
        raise InputError(
            f"model: its frozen weights differ from one build to the next, at {listing(changed)}. "
            'Draw them with torch, load them from a file, or set model.send = "all".'
        )


def require_layout(task: Task, weights: Arrays, source: str) -> None:
    """Raise an `InputError` unless the weights have the model's names, shapes and dtypes."""
    differing = sorted({name for name, _ in layout_of(weights).items() ^ task.layout.items()})
    if differing:
        raise InputError(
            f"{source}: these are not the model's state_dict. They differ in name, shape or type "
            f"at {listing(differing)}."
        )
