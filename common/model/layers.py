"""Finding a plain model's head and taps, and reading them during a forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fedtally.common.errors import RunError, suggest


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
    input_type: torch.dtype

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """One for each class. A single logit is the second class's against the first."""
        with _ordinary_attention():
            logits = logits_in(model(inputs.to(self.input_type))).reshape(len(inputs), -1)
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    def run(self, model: nn.Module, inputs: Tensor) -> Outputs:
        features: list[Tensor] = []
        tapped: dict[str, Tensor] = {}

        def keep_output(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            tapped[name] = _first_of(output).clone()  # an in-place activation would overwrite it

        with ExitStack() as hooks:
            head = model.get_submodule(self.head)
            hooks.enter_context(head.register_forward_pre_hook(lambda _, x: features.append(x[0])))
            for name in self.taps:
                layer = model.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(keep_output, name)))
            logits = self.logits(model, inputs)
        if skipped := [name for name in self.taps if name not in tapped]:
            raise RunError(
                f"The model skipped its layer {skipped[0]!r}, whose output the student learns. "
                "Set model.taps to a layer that runs on every batch."
            )
        return Outputs(logits, features[-1].flatten(1), [tapped[name] for name in self.taps])


def find_layers(
    model: nn.Module, shape: Sequence[int], classes: int, taps: Sequence[str]
) -> Layers:
    """Watch samples pass through the model. With no `taps` named, tap the last layer but one."""
    input_type, modules = _input_type(model.eval(), shape), dict(model.named_modules())
    # Two sizes, since a layer that puts time first may have as many steps as one batch has rows.
    (_, others), (result, outputs) = (
        _watch(model, torch.ones(rows, *shape, dtype=input_type)) for rows in (3, 2)
    )
    ran = [name for name in outputs if name in others]
    widths = [(classes,), (1,), ()] if classes == 2 else [(classes,)]
    if not isinstance(result, Tensor) or result.shape not in [(2, *width) for width in widths]:
        got = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise UnusableModelError(
            f"for 2 examples it returns {got}. It must return a tensor of shape {[2, classes]}, a "
            f"logit for each class{', or a single logit' if classes == 2 else ''}"
        )
    linear = [place for place, name in enumerate(ran) if isinstance(modules[name], nn.Linear)]
    if not linear or outputs[ran[linear[-1]]].numel() != result.numel():
        raise UnusableModelError("it must end in an nn.Linear with an output for each class")
    head, before_head = ran[linear[-1]], ran[: linear[-1]]
    scores, returned = outputs[head].reshape(2, -1), result.reshape(2, -1)
    for name, squashed in (("sigmoid", scores.sigmoid()), ("softmax", scores.softmax(1))):
        if torch.allclose(returned, squashed):
            raise UnusableModelError(f"it returns probabilities. Take its last {name} away")

    for tap in taps:
        if tap not in before_head:
            raise UnusableModelError(
                f"model.taps names {tap!r}, which is not a layer that runs before the head with a "
                f"row for each example.{suggest(tap, before_head)} Use names from its "
                "named_modules()"
            )
    # A frozen layer's output can teach the student nothing, unless layers before it learn.
    own = {name: list(modules[name].parameters(recurse=False)) for name in before_head}
    learning = [name for name in before_head if any(w.requires_grad for w in own[name])]
    every_name = model.named_modules(remove_duplicate=False)
    aliases = tuple(name for name, module in every_name if module is modules[head])
    width = cast(nn.Linear, modules[head]).in_features
    return Layers(head, aliases, tuple(taps or learning[-1:]), width, input_type)


def _input_type(model: nn.Module, shape: Sequence[int]) -> torch.dtype:
    """Whole numbers for a model that looks its inputs up as tokens, and floats otherwise."""
    try:
        _watch(model, torch.ones(2, *shape))
    except RuntimeError:
        if not any(isinstance(m, (nn.Embedding, nn.EmbeddingBag)) for m in model.modules()):
            raise
        return torch.int64
    return torch.float32


def _watch(model: nn.Module, sample: Tensor) -> tuple[Any, dict[str, Tensor]]:
    """The result, and the output of each layer that has a row an example, by when it last ran."""
    outputs: dict[str, Tensor] = {}

    def note(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs.pop(name, None)
        first = _first_of(output)
        if isinstance(first, Tensor) and first.ndim > 1 and len(first) == len(sample):
            outputs[name] = first.clone()

    with ExitStack() as hooks, torch.no_grad(), _ordinary_attention():
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        return logits_in(model(sample)), outputs


def _first_of(output: Any) -> Any:
    """Recurrent and attention layers return their state or weights too."""
    return output[0] if isinstance(output, tuple) and output else output


def logits_in(result: Any) -> Tensor:
    """torchvision's Inception and Hugging Face's models wrap their logits."""
    return cast(Tensor, getattr(result, "logits", result))


@contextmanager
def _ordinary_attention() -> Iterator[None]:
    """torch's fast path for transformers skips their layers' hooks, and yields nested tensors."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
