"""The study's model: how to build it, and how to move its weights in and out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MODEL_BYTES
from fedtally.common.model.compute import best_device, seeded, to_device
from fedtally.common.model.layers import Layers, UnusableModelError, find_layers, logits_in
from fedtally.common.model.presets import Standardise, build_preset
from fedtally.common.seeds import derive_seed
from fedtally.common.study.settings import PRESETS
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.util.arrays import Arrays, Layout, layout_of
from fedtally.common.util.wording import listing


@dataclass(frozen=True)
class Task:
    factory: Callable[[], nn.Module]
    shape: tuple[int, ...]
    layers: Layers
    trainable: tuple[str, ...]
    layout: Layout
    device: torch.device

    @property
    def weight_count(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.layout.values())

    def initial_weights(self, seed: int, validation: Examples) -> Arrays:
        model = self._build(derive_seed(seed, "initial model"))
        for module in model.modules():
            if isinstance(module, Standardise):
                module.fit(validation)
        return weights_of(model)

    def model(self, weights: Arrays) -> nn.Module:
        """A model on the device, in evaluation mode. `weights` may lack the head."""
        model = self._build(0)
        state = {name: torch.tensor(array) for name, array in weights.items()}
        model.load_state_dict(model.state_dict() | state)
        return model.to(self.device)

    def without_head(self, weights: Arrays) -> Arrays:
        prefixes = tuple(f"{name}." if name else "" for name in self.layers.head_names)
        return {name: array for name, array in weights.items() if not name.startswith(prefixes)}

    def _build(self, seed: int) -> nn.Module:
        with seeded(seed), torch.no_grad():
            (model := self.factory().cpu()).eval()
            self.layers.logits(model, torch.ones(2, *self.shape))  # gives lazy layers their weights
        return model


def weights_of(model: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


@lru_cache(maxsize=1)
def load_task(study: Study) -> Task:
    """Run the study's task.py if it has the model, and prove that the model can be used."""
    data, name, task_file = study.settings.data, study.settings.model.name, study.task_file
    factory: Callable[[], nn.Module]
    source: object
    if name in PRESETS:
        version = study.settings.versions.of("presets")
        factory = partial(build_preset, name, data.shape, len(data.classes), version)
        source, called = study.folder / SETTINGS_FILE, f"the model {name}"
    elif study.in_memory_parts and study.in_memory_parts.factory:
        factory, source, called = study.in_memory_parts.factory, "model", "it"
    else:
        factory, source, called = partial(task_file.call, name), task_file.path, f"the model {name}"

    failure = f"{called} can't be built and run on float32 inputs of shape {[2, *data.shape]}"
    with task_file.reporting_errors(failure, source), seeded(0):
        try:
            model = _built_within_the_limit(factory)
            layers = find_layers(model, data.shape, len(data.classes), study.settings.model.taps)
            _check_weights(model)
            _check_training(model, layers, torch.ones(2, *data.shape))
        except UnusableModelError as error:
            raise InputError(f"{source}: can't use {called}: {error}.") from error
    trainable = tuple(key for key, weight in model.named_parameters() if weight.requires_grad)
    layout = layout_of({key: tensor.numpy() for key, tensor in model.state_dict().items()})
    return Task(factory, data.shape, layers, trainable, layout, best_device())


def check_model_on(study: Study, examples: Examples) -> None:
    """Real data can fail a model that a sample passed, as with a token past its vocabulary."""
    task = load_task(study)
    batch = to_device(examples.inputs(next(examples.chunks())), task.device)
    failure = f"the model fails on the first examples of {examples.source}"
    with study.task_file.reporting_errors(failure, "model"), torch.no_grad(), seeded(0):
        task.layers.logits(task.model({}), batch)


def require_layout(task: Task, weights: Arrays, source: str) -> None:
    if odd := sorted({name for name, _ in layout_of(weights).items() ^ task.layout.items()}):
        raise InputError(
            f"{source}: these are not the model's state_dict. They differ in name, shape or type "
            f"at {listing(odd)}."
        )


def _built_within_the_limit(factory: Callable[[], nn.Module]) -> nn.Module:
    """Layers register their weights before they fill them, so a huge model never takes memory."""
    sizes: dict[int, int] = {}

    def count(_module: nn.Module, _name: str, weight: Tensor) -> None:
        sizes[id(weight)] = 0 if is_lazy(weight) else weight.nbytes
        _require_fit(sum(sizes.values()))

    with register_module_parameter_registration_hook(count):
        model = factory()
    if not isinstance(model, nn.Module):
        raise UnusableModelError(f"it is a {type(model).__name__}, not a torch nn.Module")
    for name, weight in model.named_parameters():
        if weight.dtype in (torch.float16, torch.bfloat16, torch.float64):
            raise UnusableModelError(f"{name!r} is {weight.dtype}. Return model.float()")
    if isinstance(model, torch.jit.ScriptModule):
        raise UnusableModelError("TorchScript hides its layers. Return the plain nn.Module")
    return model.cpu()


def _require_fit(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise UnusableModelError(
            f"its weights take more than {MAX_MODEL_BYTES // 2**30} GiB. Use a smaller one"
        )


def _check_weights(model: nn.Module) -> None:
    state = model.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, Tensor)]:
        raise UnusableModelError(f"{others[0]!r} in its state_dict is not a tensor")
    _require_fit(sum(tensor.nbytes for tensor in state.values()))
    for name, tensor in state.items():
        if not np.isfinite(tensor.numpy()).all():
            raise UnusableModelError(
                f"{name!r} is not finite. If it is a mask, register it with persistent=False"
            )


def _check_training(model: nn.Module, layers: Layers, sample: Tensor) -> None:
    model.train()
    if not isinstance(logits := logits_in(model(sample.to(layers.input_type))), Tensor):
        raise UnusableModelError("in training mode too, it must return only the logits")
    if not logits.requires_grad:
        raise UnusableModelError("all its weights are frozen")
    logits.sum().backward()
