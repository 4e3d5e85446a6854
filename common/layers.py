"""Finding a plain model's head and taps, and reading them during a forward pass."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fedtally.common.errors import suggest


class UnusableModelError(Exception):
    """The text says what the model lacks."""


@dataclass(frozen=True)
class Outputs:
    logits: Tensor
    features: Tensor
    taps: list[Tensor]


@dataclass(frozen=True)
class Layers:
    head: str
    """The last linear layer. Its input is what prototypes are made of."""
    taps: tuple[str, ...]
    feature_width: int

    def run(self, model: nn.Module, inputs: Tensor) -> Outputs:
        features: list[Tensor] = []
        tapped: dict[str, Tensor] = {}

        def keep_output(name: str, _module: nn.Module, _inputs: Any, output: Tensor) -> None:
            tapped[name] = output.clone()  # an in-place activation would overwrite it

        with ExitStack() as hooks:
            head = model.get_submodule(self.head)
            hooks.enter_context(head.register_forward_pre_hook(lambda _, x: features.append(x[0])))
            for name in self.taps:
                layer = model.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(keep_output, name)))
            logits = model(inputs)
        return Outputs(logits, features[-1], [tapped[name] for name in self.taps])


def find_layers(model: nn.Module, sample: Tensor, classes: int, taps: Sequence[str]) -> Layers:
    """Watch `sample` pass through the model. With no `taps` named, tap the last layer but one."""
    ran: list[str] = []
    axes: dict[str, int] = {}

    def note(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim > 1 and len(output) == len(sample):
            ran.append(name)
            axes[name] = output.ndim

    modules = dict(model.named_modules())
    with ExitStack() as hooks, torch.no_grad():
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        logits = model.eval()(sample)

    if not isinstance(logits, Tensor) or logits.shape != (len(sample), classes):
        got = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UnusableModelError(
            f"for {len(sample)} examples it returns {got}. It must return a tensor of shape "
            f"{[len(sample), classes]}, a logit for each class"
        )
    linear = [place for place, name in enumerate(ran) if isinstance(modules[name], nn.Linear)]
    if not linear or axes[ran[linear[-1]]] != 2:
        raise UnusableModelError("it must end in an nn.Linear that takes one vector an example")
    head, before_head = ran[linear[-1]], ran[: linear[-1]]

    for tap in taps:
        if tap not in before_head:
            raise UnusableModelError(
                f"model.taps names {tap!r}, which is not a layer that runs before the head."
                f"{suggest(tap, before_head)} Use names from its named_modules()"
            )
    weighted = [name for name in before_head if list(modules[name].parameters(recurse=False))]
    width = modules[head].get_parameter("weight").shape[1]
    return Layers(head, tuple(taps or weighted[-1:]), width)
