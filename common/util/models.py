"""Base classes for the pydantic models that are hashed, sent or stored."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer


class StableModel(BaseModel):
    """A model whose written form stays the same when it gains a field.

    A later field is one that is not in `first_fields`. It is left out while it has its default, so
    old hashes, messages and receipts still match. Its default must therefore be the behaviour from
    before it existed, and must never change.
    """

    first_fields: ClassVar[str] = ""
    """The names of the fields in the model's first release, with spaces between. Never add one."""

    @model_serializer(mode="wrap")
    def _omit_later_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        written: dict[str, Any] = serialize(self)
        first = self.first_fields.split()
        for name, field in type(self).model_fields.items():
            if name in first or field.is_required():
                continue
            if getattr(self, name) == field.get_default(call_default_factory=True):
                written.pop(field.serialization_alias or name, None)
        return written


class Section(StableModel):
    """A table of a TOML file: its keys have hyphens, and an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )


def same_as(earlier_field: str) -> Any:
    """Return a field that repeats an earlier one, in a file from before it existed."""
    return Field(default_factory=lambda fields: fields.get(earlier_field))


def as_json(content: BaseModel) -> bytes:
    """Return a model as the content of an indented JSON file."""
    return content.model_dump_json(indent=2).encode() + b"\n"
