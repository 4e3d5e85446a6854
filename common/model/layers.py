"""Finding a plain model's head and taps, and reading them during a forward pass."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, cast

import torch
from torch import Tensor, nn

from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import RunError, suggest
from fedtally.common.model.inputs import Inputs
from fedtally.common.tasks.task_type import TaskType

# The most float32 values that one layer should put out at once, in a pass without gradients.
_VALUES_AT_ONCE: Final = 2**23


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
    inputs: Inputs
    output_shape: tuple[int, ...]
    """Of one example's outputs, as the loss takes them."""
    max_rows: int = sys.maxsize
    """The most examples to evaluate at once. A few tokens become many values inside a model."""
    head_sees_every_token: bool = False
    """Whether the head scores each token, and the model returns one token's, as GPT-2 does."""

    def logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Run the model, and return its outputs with the shape (examples, *output_shape).

        With two classes, a model's single logit is the second class's, against 0 for the first.
        """
        with running_every_hook():
            result = logits_in(self.inputs.call(model, inputs))
        return self.shaped(result, len(inputs))

    def shaped(self, result: Tensor, rows: int) -> Tensor:
        """Return a model's result for so many examples as `logits` does."""
        logits = result.reshape(rows, -1, *self.output_shape[1:])
        if logits.shape[1] < self.output_shape[0]:
            return torch.cat([torch.zeros_like(logits), logits], 1)
        return logits

    def run(self, model: nn.Module, inputs: Tensor) -> Outputs:
        """Run the model, and return its logits, features and tapped outputs."""
        if not self.head_names:
            return Outputs(self.logits(model, inputs), inputs.new_zeros(len(inputs), 0), [])
        features: list[Tensor] = []
        tapped: dict[str, Tensor] = {}
        head_outputs: list[Tensor] = []

        def keep_features(_module: nn.Module, head_inputs: Any, output: Tensor) -> None:
            features.append(head_inputs[0])
            head_outputs.append(output)

        def keep_output(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            tapped[name] = _first_of(output).clone()  # an in-place activation would overwrite it

        with ExitStack() as hooks:
            head = model.get_submodule(self.head)
            hooks.enter_context(head.register_forward_hook(keep_features))
            for name in self.taps:
                layer = model.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(keep_output, name)))
            logits = self.logits(model, inputs)
        if skipped := [name for name in self.taps if name not in tapped]:
            raise RunError(
                f"The model skipped its layer {skipped[0]!r}, whose output the student learns. "
                "Set model.taps to a layer that runs on every batch."
            )
        head_input = features[-1]
        if self.head_sees_every_token:
            tokens = _gaps_by_token(head_outputs[-1], logits).argmin(1)
            head_input = head_input[torch.arange(len(inputs)), tokens]
        return Outputs(logits, head_input.flatten(1), [tapped[name] for name in self.taps])


def find_layers(model: nn.Module, data: DataSettings, taps: Sequence[str]) -> Layers:
    """Find the model's head and taps, by passing dummy batches through it."""
    model.eval()
    task = data.task_type
    with running_every_hook():
        if data.fields:
            inputs = Inputs.of_fields(model, data.fields)
        else:
            inputs = Inputs.of_tensor(model, data.shape)
    modules = dict(model.named_modules())
    # Two sizes, since a layer that puts time first may have as many steps as one batch has rows.
    _, outputs_for_three = _trace(model, inputs, 3)
    result, outputs = _trace(model, inputs, 2)
    in_order = [name for name in outputs if name in outputs_for_three]
    output_shapes = task.output_shapes(data.shape)
    _check_result_shape(result, output_shapes, task)
    # Without fields the size of an example is guide enough, and `Examples.chunks` goes by that.
    widest = max((outputs[name][0].numel() for name in in_order), default=1)
    max_rows = max(1, _VALUES_AT_ONCE // widest) if data.fields else sys.maxsize
    if not task.has_classes:
        return Layers("", (), (), 0, inputs, output_shapes[0], max_rows)

    linear = [name for name in in_order if isinstance(modules[name], nn.Linear)]
    sees_every_token = bool(linear and data.fields) and _is_one_token(result, outputs[linear[-1]])
    if not sees_every_token:
        if not linear or outputs[linear[-1]].numel() != result.numel():
            raise UnusableModelError("it must end in an nn.Linear with an output for each class")
        _refuse_probabilities(result, outputs[linear[-1]])
    head = linear[-1]

    before_head = {name: modules[name] for name in in_order[: in_order.index(head)]}
    _check_taps(taps, before_head)
    every_name = model.named_modules(remove_duplicate=False)
    return Layers(
        head=head,
        head_names=tuple(name for name, module in every_name if module is modules[head]),
        taps=tuple(taps) or _default_taps(before_head, may_be_frozen=bool(data.fields)),
        feature_width=cast(nn.Linear, modules[head]).in_features,
        inputs=inputs,
        output_shape=output_shapes[0],
        max_rows=max_rows,
        head_sees_every_token=sees_every_token,
    )


def _is_one_token(result: Tensor, head_output: Tensor) -> bool:
    """Tell whether each example's result is the head's output for one of its tokens."""
    logits = result.reshape(len(result), -1)
    if head_output.ndim != 3 or head_output.shape[2] != logits.shape[1]:
        return False
    return not _gaps_by_token(head_output, logits).amin(1).any()


def _gaps_by_token(head_output: Tensor, logits: Tensor) -> Tensor:
    """Return how far each token's outputs are from its example's logits: examples x tokens."""
    own_logits = logits[:, None, -head_output.shape[2] :]  # a single logit has had a 0 put first
    return (head_output - own_logits).abs().sum(2)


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


def _check_taps(named: Sequence[str], before_head: Mapping[str, nn.Module]) -> None:
    """Refuse a tap that the study names, unless it runs before the head."""
    for tap in named:
        if tap not in before_head:
            raise UnusableModelError(
                f"model.taps names {tap!r}, which is not a layer that runs before the head with a "
                f"row for each example.{suggest(tap, before_head)} Use names from its "
                "named_modules()"
            )


def _default_taps(before_head: Mapping[str, nn.Module], *, may_be_frozen: bool) -> tuple[str, ...]:
    """Choose the last layer that learns or, with `may_be_frozen`, the last one that has weights.

    The second suits a text model, whose adapters put out only a small correction for each token.
    """
    weights = {name: list(module.parameters(recurse=False)) for name, module in before_head.items()}
    learning = [name for name, own in weights.items() if any(each.requires_grad for each in own)]
    # A frozen layer's output can teach the student nothing, unless layers before it learn.
    if learning and may_be_frozen:
        return tuple([name for name, own in weights.items() if own][-1:])
    return tuple(learning[-1:])


def _trace(model: nn.Module, inputs: Inputs, rows: int) -> tuple[Any, dict[str, Tensor]]:
    """Run the model on a dummy batch, and return its result and its layers' outputs.

    Only outputs with a row for each example count, in the order in which their layers last ran.
    """
    outputs: dict[str, Tensor] = {}

    def note(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs.pop(name, None)
        first = _first_of(output)
        if isinstance(first, Tensor) and first.ndim > 1 and len(first) == rows:
            outputs[name] = first.clone()

    with ExitStack() as hooks, torch.no_grad(), running_every_hook():
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        return logits_in(inputs.call(model, inputs.dummy_batch(rows))), outputs


def _first_of(output: Any) -> Any:
    """Return a layer's main output. Recurrent and attention layers return a tuple."""
    return output[0] if isinstance(output, tuple) and output else output


def logits_in(result: Any) -> Tensor:
    """Return the logits in a model's result.

    torchvision's Inception and Hugging Face's models wrap theirs in an object, and torchvision's
    segmentation models in a dict.
    """
    if isinstance(result, Mapping):
        return cast(Tensor, result.get("logits", result.get("out", result)))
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
