"""How a batch reaches a model: as one tensor, or as named fields such as input_ids."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from fedtally.common.data.spec import InputField


@dataclass(frozen=True)
class Inputs:
    """The way to call one model."""

    example: Tensor
    """A dummy example that the model takes, in float32 as data is read."""
    dtype: torch.dtype = torch.float32
    """What a model without fields gets."""
    fields: tuple[InputField, ...] = ()
    by_name: bool = False
    """Whether the fields are keyword arguments, and not one dict."""

    @classmethod
    def of_tensor(cls, model: nn.Module, shape: Sequence[int]) -> Self:
        """Choose int64 for a model that looks its inputs up as tokens, and float32 otherwise."""
        floats = cls(torch.ones(*shape))
        try:
            with torch.no_grad():
                floats.call(model, floats.dummy_batch(2))
        except RuntimeError:
            if not any(isinstance(m, (nn.Embedding, nn.EmbeddingBag)) for m in model.modules()):
                raise
            return cls(floats.example, torch.int64)
        return floats

    @classmethod
    def of_fields(cls, model: nn.Module, fields: tuple[InputField, ...]) -> Self:
        """Pass fields by name, unless the model's `forward` takes a single, other argument."""
        uncompiled = getattr(model, "_orig_mod", model)
        parameters = list(inspect.signature(uncompiled.forward).parameters.values())
        names = {field.name for field in fields}
        takes_names = any(
            each.name in names or each.kind is each.VAR_KEYWORD for each in parameters
        )
        required = [each for each in parameters if each.default is each.empty]
        example = torch.cat([_dummy_values(field, model) for field in fields])
        return cls(example, fields=fields, by_name=takes_names or len(required) > 1)

    def dummy_batch(self, rows: int) -> Tensor:
        """Return a batch of dummy examples, on the CPU."""
        return torch.stack([self.example] * rows)

    def call(self, model: nn.Module, batch: Tensor) -> Any:
        """Run the model on a batch of shape (examples, *data.shape), and return its result."""
        if not self.fields:
            return model(batch.to(self.dtype))
        named = {}
        parts = batch.split([field.width for field in self.fields], dim=1)
        for field, part in zip(self.fields, parts, strict=True):
            values = part.reshape(-1, *field.shape).contiguous()
            named[field.name] = values.long() if field.integer else values
        return model(**named) if self.by_name else model(named)


def _dummy_values(field: InputField, model: nn.Module) -> Tensor:
    """Return one example's values of a field, flattened."""
    if field.name == "token_type_ids":  # some models know only one type
        return torch.zeros(field.width)
    values = torch.ones(field.width)
    end_token = getattr(getattr(model, "config", None), "eos_token_id", None)
    if field.name == "input_ids" and isinstance(end_token, int):  # BART and T5 classify by it
        values[-1] = end_token
    return values
