"""Finding a plain model's head and taps, and reading them during a forward pass."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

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
    head_names: tuple[str, ...]
    """Every name under which the model holds its head."""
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
    shapes: dict[str, torch.Size] = {}

    def note(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim > 1 and len(output) == len(sample):
            ran.append(name)
            shapes[name] = output.shape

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
    if not linear or shapes[ran[linear[-1]]] != logits.shape:
        raise UnusableModelError("it must end in an nn.Linear with an output for each class")
    if (logits >= 0).all() and torch.allclose(logits.sum(1), logits.new_ones(())):
        raise UnusableModelError("it returns probabilities. Take its last softmax away")
    head, before_head = ran[linear[-1]], ran[: linear[-1]]

    for tap in taps:
        if tap not in before_head:
            raise UnusableModelError(
                f"model.taps names {tap!r}, which is not a layer that runs before the head."
                f"{suggest(tap, before_head)} Use names from its named_modules()"
            )
    weighted = [name for name in before_head if list(modules[name].parameters(recurse=False))]
    every_name = model.named_modules(remove_duplicate=False)
    aliases = tuple(name for name, module in every_name if module is modules[head])
    width = cast(nn.Linear, modules[head]).in_features
    return Layers(head, aliases, tuple(taps or weighted[-1:]), width)
