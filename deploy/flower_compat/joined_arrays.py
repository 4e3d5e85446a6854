"""Sending a message's arrays as one, from protocol 2 on.

Flower moves each array as two objects or more. Each object costs an HTTP call and several queries
at every hop, which is as much as a few megabytes do. Where an exchange's messages hold different
records, large arrays stay apart, so that the SuperLink stores only one copy of those they share.

The joined array is a line of JSON that lists the others, and then their bytes.

Flower internals: `make_message`.
"""

import math
from typing import Final, NamedTuple

from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.app.message import make_message
from pydantic import NonNegativeInt, TypeAdapter

from fedtally.common.protocol.messages import TERMS
from fedtally.common.protocol.versions import FIRST_PROTOCOL

JOINED: Final = "fedtally.joined"
"""The name and the `stype` of the array that holds the others."""

_SMALL_BYTES: Final = 2**18
_MAX_COPY_BYTES: Final = 2**28  # joining holds a second copy in memory
# Keeps a large array's place in the order.
_PLACEHOLDER: Final = Array("uint8", (0,), JOINED, b"")


class _Entry(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    stype: str
    size: NonNegativeInt
    """In bytes."""


_INDEX: Final = TypeAdapter(list[_Entry])


def allows_joining(request: Message) -> bool:
    """Tell whether a request's protocol lets it and its reply have joined arrays."""
    terms = request.content.config_records.get(TERMS) if request.has_content() else None
    return terms is not None and terms.get("protocol") != FIRST_PROTOCOL


def joined(messages: list[Message]) -> list[Message]:
    """Return the messages with their arrays joined. Each shares its original's metadata."""
    contents = (message.content for message in messages if message.has_content())
    distinct = {id(each): each for content in contents for each in content.array_records.values()}
    records = {key: _join(record, may_share=len(distinct) > 1) for key, record in distinct.items()}

    def replaced(message: Message) -> Message:
        content = {name: records.get(id(each), each) for name, each in message.content.items()}
        return make_message(message.metadata, RecordDict(content))

    return [replaced(message) if message.has_content() else message for message in messages]


def separate(message: Message) -> None:
    """Undo `joined` in place. Damaged bytes stay as they are, for the answer's checks to reject."""
    if not message.has_content():
        return
    for name, record in message.content.array_records.items():
        if JOINED not in record:
            continue
        try:
            arrays = _split(record[JOINED].data)
        except ValueError:
            continue
        arrays.update({key: array for key, array in record.items() if key != JOINED})
        message.content[name] = arrays


def _join(record: ArrayRecord, may_share: bool) -> ArrayRecord:
    keeps_large_apart = may_share or record.count_bytes() > _MAX_COPY_BYTES
    most = _SMALL_BYTES if keeps_large_apart else math.inf
    large = {name: array for name, array in record.items() if len(array.data) > most}
    if len(record) - len(large) < 2:
        return record
    arrays = dict(record) | dict.fromkeys(large, _PLACEHOLDER)
    index = [_Entry(name, a.dtype, a.shape, a.stype, len(a.data)) for name, a in arrays.items()]
    data = b"".join([_INDEX.dump_json(index), b"\n", *(array.data for array in arrays.values())])
    return ArrayRecord({JOINED: Array("uint8", (len(data),), JOINED, data), **large})


def _split(data: bytes) -> ArrayRecord:
    """Return the arrays in a joined one's bytes, or raise a `ValueError`."""
    start = data.index(b"\n") + 1
    arrays = ArrayRecord()
    for name, dtype, shape, stype, size in _INDEX.validate_json(data[:start]):
        arrays[name] = Array(dtype, shape, stype, data[start : start + size])
        start += size
    if start != len(data):
        raise ValueError("the bytes are not those that the index lists")
    return arrays
