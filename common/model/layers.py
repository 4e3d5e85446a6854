"""Finding a plain model's head and taps, and reading them during a forward pass."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fedtally.common.errors import RunError, suggest
from fedtally.common.tasks.task_type import TaskType


class UnusableModelError(Exception):
    """A model can't be used. The text says what it lacks."""


@dataclass(frozen=True)
class Outputs:
    """What one forward pass yields for a batch."""

    logits: Tensor
    """(examples, classes)"""
    features: Tensor
    """(examples, feature_width): the input of the head."""
    taps: list[Tensor]
    """The output of each tap, in the order of `Layers.taps`."""


@dataclass(frozen=True)
class Layers:
    """The layers of a model that fedtally reads: its head and its taps."""

    head: str
    """The last linear layer. Its input is what prototypes are made of."""
    head_names: tuple[str, ...]
    """Every name under which the model holds its head. None if the task has no prototypes."""
    taps: tuple[str, ...]
    """The layers whose outputs the student learns from the teachers."""
    feature_width: int
    """The number of inputs of the head."""
    input_type: torch.dtype
    output_shape: tuple[int, ...]
    """Of one example's outputs, as the loss takes them."""

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Run the model, and return its outputs with the shape (examples, *output_shape).

        With two classes, a model's single logit is the second class's, against 0 for the first.
        """
        with running_every_hook():
            result = logits_in(model(inputs.to(self.input_type)))
        logits = result.reshape(len(inputs), -1, *self.output_shape[1:])
        if logits.shape[1] < self.output_shape[0]:
            return torch.cat([torch.zeros_like(logits), logits], 1)
        return logits

    def run(self, model: nn.Module, inputs: Tensor) -> Outputs:
        """Run the model, and return its logits, features and tapped outputs."""
        if not self.head_names:
            return Outputs(self.logits(model, inputs), inputs.new_zeros(len(inputs), 0), [])
        features: list[Tensor] = []
        tapped: dict[str, Tensor] = {}

        def keep_features(_module: nn.Module, head_inputs: Any) -> None:
            features.append(head_inputs[0])

        def keep_output(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            tapped[name] = _first_of(output).clone()  # an in-place activation would overwrite it

        with ExitStack() as hooks:
            head = model.get_submodule(self.head)
            hooks.enter_context(head.register_forward_pre_hook(keep_features))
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
    model: nn.Module, shape: Sequence[int], task: TaskType, taps: Sequence[str]
) -> Layers:
    """Find the model's head and taps, by passing dummy batches through it.

    With no `taps` named, the tap is the last layer before the head that learns.
    """
    model.eval()
    input_type = _input_type(model, shape)
    modules = dict(model.named_modules())
    # Two sizes, since a layer that puts time first may have as many steps as one batch has rows.
    _, outputs_for_three = _trace(model, torch.ones(3, *shape, dtype=input_type))
    result, outputs = _trace(model, torch.ones(2, *shape, dtype=input_type))
    in_order = [name for name in outputs if name in outputs_for_three]
    output_shapes = task.output_shapes(tuple(shape))
    _check_result_shape(result, output_shapes, task)
    if not task.has_classes:
        return Layers("", (), (), 0, input_type, output_shapes[0])

    linear = [name for name in in_order if isinstance(modules[name], nn.Linear)]
    if not linear or outputs[linear[-1]].numel() != result.numel():
        raise UnusableModelError("it must end in an nn.Linear with an output for each class")
    head = linear[-1]
    _refuse_probabilities(result, outputs[head])

    before_head = {name: modules[name] for name in in_order[: in_order.index(head)]}
    every_name = model.named_modules(remove_duplicate=False)
    return Layers(
        head=head,
        head_names=tuple(name for name, module in every_name if module is modules[head]),
        taps=_choose_taps(taps, before_head),
        feature_width=cast(nn.Linear, modules[head]).in_features,
        input_type=input_type,
        output_shape=output_shapes[0],
    )


def _check_result_shape(result: Any, allowed: list[tuple[int, ...]], task: TaskType) -> None:
    """Refuse a result for 2 examples that is not their outputs."""
    if not isinstance(result, Tensor) or result.shape not in [(2, *shape) for shape in allowed]:
        got = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        or_single = ", or a single logit" if task.outputs == 2 and len(allowed) > 1 else ""
        raise UnusableModelError(
            f"for 2 examples it returns {got}. It must return a tensor of shape "
            f"{[2, *allowed[0]]}, {task.output_words}{or_single}"
        )


def _refuse_probabilities(result: Tensor, head_output: Tensor) -> None:
    """Refuse a result for 2 examples that is the sigmoid or softmax of the head's output."""
    logits = head_output.reshape(2, -1)
    for name, probabilities in (("sigmoid", logits.sigmoid()), ("softmax", logits.softmax(1))):
        if torch.allclose(result.reshape(2, -1), probabilities):
            raise UnusableModelError(f"it returns probabilities. Take its last {name} away")


def _choose_taps(named: Sequence[str], before_head: Mapping[str, nn.Module]) -> tuple[str, ...]:
    """Check the taps that the study names, or else choose the last layer that learns."""
    for tap in named:
        if tap not in before_head:
            raise UnusableModelError(
                f"model.taps names {tap!r}, which is not a layer that runs before the head with a "
                f"row for each example.{suggest(tap, before_head)} Use names from its "
                "named_modules()"
            )
    # A frozen layer's output can teach the student nothing, unless layers before it learn.
    learning = [
        name
        for name, module in before_head.items()
        if any(weight.requires_grad for weight in module.parameters(recurse=False))
    ]
    return tuple(named or learning[-1:])


def _input_type(model: nn.Module, shape: Sequence[int]) -> torch.dtype:
    """Return int64 for a model that looks its inputs up as tokens, and float32 otherwise."""
    try:
        _trace(model, torch.ones(2, *shape))
    except RuntimeError:
        if not any(isinstance(m, (nn.Embedding, nn.EmbeddingBag)) for m in model.modules()):
            raise
        return torch.int64
    return torch.float32


def _trace(model: nn.Module, sample: Tensor) -> tuple[Any, dict[str, Tensor]]:
    """Run the model, and return its result and its layers' outputs.

    Only outputs with a row for each example count, in the order in which their layers last ran.
    """
    outputs: dict[str, Tensor] = {}

    def note(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs.pop(name, None)
        first = _first_of(output)
        if isinstance(first, Tensor) and first.ndim > 1 and len(first) == len(sample):
            outputs[name] = first.clone()

    with ExitStack() as hooks, torch.no_grad(), running_every_hook():
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        return logits_in(model(sample)), outputs


def _first_of(output: Any) -> Any:
    """Return a layer's main output. Recurrent and attention layers return a tuple."""
    return output[0] if isinstance(output, tuple) and output else output


def logits_in(result: Any) -> Tensor:
    """Return the logits in a model's result.

    torchvision's Inception and Hugging Face's models wrap theirs in an object.
    """
    return cast(Tensor, getattr(result, "logits", result))


@contextmanager
def running_every_hook() -> Iterator[None]:
    """Make models run layer by layer, so that the hooks on their head and taps are called.

    `torch.compile` skips a hook that is added after it has traced the model, so it is turned off.
    """
    with ExitStack() as stack:
        stack.enter_context(_without_attention_fast_path())
        if "torch._dynamo" in sys.modules:  # or nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def _without_attention_fast_path() -> Iterator[None]:
    """Turn off torch's fast path for transformers, which skips hooks and yields nested tensors."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
