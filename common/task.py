"""The study's model: how to build it, and how to move its weights in and out."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import nn

from fedtally.common.arrays import Arrays
from fedtally.common.compute import best_device, seeded
from fedtally.common.datasets.examples import Examples
from fedtally.common.errors import InputError, suggest
from fedtally.common.layers import Layers, UnusableModelError, find_layers
from fedtally.common.presets import Standardise, build_preset
from fedtally.common.seeds import derive_seed
from fedtally.common.settings import PRESETS
from fedtally.common.study import SETTINGS_FILE, TASK_FILE, Study


@dataclass(frozen=True)
class Task:
    factory: Callable[[], nn.Module]
    shape: tuple[int, ...]
    layers: Layers
    trainable: tuple[str, ...]
    device: torch.device

    def initial_weights(self, seed: int, validation: Examples) -> Arrays:
        with seeded(derive_seed(seed, "initial model")), torch.no_grad():
            model = self.factory().eval()
            model(torch.zeros(2, *self.shape))  # gives lazy layers their weights
        for module in model.modules():
            if isinstance(module, Standardise):
                module.fit(validation)
        return weights_of(model)

    def model(self, weights: Arrays) -> nn.Module:
        """A model on the device, in evaluation mode. `weights` may lack the head."""
        with seeded(0), torch.no_grad():
            model = self.factory().eval()
            model(torch.zeros(2, *self.shape))
        state = {name: torch.tensor(array) for name, array in weights.items()}
        model.load_state_dict(model.state_dict() | state)
        return model.to(self.device)

    def without_head(self, weights: Arrays) -> Arrays:
        prefixes = tuple(f"{name}." if name else "" for name in self.layers.head_names)
        return {name: array for name, array in weights.items() if not name.startswith(prefixes)}


def weights_of(model: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


@lru_cache(maxsize=1)
def load_task(study: Study) -> Task:
    """Run the study's task.py if it has the model, and prove that the model can be used."""
    data, name = study.settings.data, study.settings.model.name
    path = study.folder / (SETTINGS_FILE if name in PRESETS else TASK_FILE)
    try:
        with seeded(0):
            factory = _factory(study, path)
            model = factory()
            if not isinstance(model, nn.Module):
                raise UnusableModelError(f"it is a {type(model).__name__}, not a torch nn.Module")
            sample = torch.zeros(2, *data.shape)
            layers = find_layers(model, sample, len(data.classes), study.settings.model.taps)
            _check_training(model, sample)
    except InputError:
        raise
    except UnusableModelError as error:
        raise InputError(f"{path}: can't use the model {name}: {error}.") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(
            f"{path}{''.join(lines[-1:])}: the model {name} can't be built and run on float32 "
            f"inputs of shape {[2, *data.shape]}: {type(error).__name__}: {error}"
        ) from error
    trainable = tuple(key for key, weight in model.named_parameters() if weight.requires_grad)
    return Task(factory, data.shape, layers, trainable, best_device())


def _check_training(model: nn.Module, sample: torch.Tensor) -> None:
    for name, array in weights_of(model).items():
        if not np.isfinite(array).all():
            raise UnusableModelError(
                f"{name!r} is not finite. If it is a mask, register it with persistent=False"
            )
    if not isinstance(logits := model.train()(sample), torch.Tensor):
        raise UnusableModelError("in training mode too, it must return only the logits")
    if not logits.requires_grad:
        raise UnusableModelError("all its weights are frozen")
    logits.sum().backward()


def _factory(study: Study, path: Path) -> Callable[[], nn.Module]:
    data, name = study.settings.data, study.settings.model.name
    if name in PRESETS:
        return partial(build_preset, name, data.shape, len(data.classes))
    function = name.removeprefix("task:")
    if not study.task_source:
        raise InputError(f"{path}: missing or empty. Write {function}() there to return the model.")

    module = ModuleType(f"fedtally_task_{study.task_digest[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(study.task_source, path, "exec"), vars(module))  # the very bytes that were hashed
    if not callable(factory := getattr(module, function, None)):
        raise InputError(
            f"{path}: it has no function {function!r}.{suggest(function, dir(module))}"
        )
    return factory  # type: ignore[no-any-return]
