"""Turning a table's text column into the model's inputs: tokens, or hashed words."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, rows_in_words
from fedtally.common.data.examples import Description, Hints
from fedtally.common.data.spec import DataSettings, token_fields, tokenizer_file
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.wording import counted

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_HASHED_WORDS: Final = 2**12
_COVERED_FRACTION: Final = 0.99
_MAX_DRAFTED_TOKENS: Final = 512  # what BERT and most of its kin can take
_TOKENS_PER_STEP: Final = 8
_PAD_TOKENS: Final = ("[PAD]", "<pad>", "<|endoftext|>")


def describe(cells: Cells, hints: Hints, diagnostics: Diagnostics) -> Description:
    """Return the inputs that a study of this text column would have, without its targets."""
    settings: dict[str, Any] = {"text-column": cells.name}
    if hints.tokenizer is None:
        return Description("text", (_HASHED_WORDS,), (), more_settings=settings)
    tokenizer = _read_tokenizer(hints.tokenizer)
    lengths = cells.per_row([len(tokenizer.encode(text)) for text in _texts_of(cells)])
    steps = math.ceil(np.quantile(lengths, _COVERED_FRACTION) / _TOKENS_PER_STEP)
    max_tokens = hints.max_tokens or min(max(steps, 1) * _TOKENS_PER_STEP, _MAX_DRAFTED_TOKENS)
    if too_long := int((lengths > max_tokens).sum()):
        diagnostics.notes.append(
            f"A text is cut after {max_tokens} tokens, which shortens "
            f"{counted(too_long, 'text')} of the validation set. To keep more: --set "
            "data.max-tokens=N."
        )
    fields = token_fields(max_tokens)
    settings |= {"max-tokens": max_tokens, "fields": [field.model_dump() for field in fields]}
    return Description("text", (sum(field.width for field in fields),), (), more_settings=settings)


def encode(
    sheet: Sheet, spec: DataSettings, diagnostics: Diagnostics
) -> Callable[[Integers], Floats]:
    """Return a function from row indices to the model's inputs, (rows, *spec.shape).

    Only the texts stay in memory. Each batch is encoded when it is asked for.
    """
    index = sheet.find(spec.text_column)
    if index is None:  # already a fault
        return lambda rows: np.zeros((len(rows), *spec.shape), np.float32)
    cells = sheet.cells(index)
    texts = _texts_of(cells)
    is_blank = cells.per_row([not text for text in texts])
    if is_blank.any():
        diagnostics.notes.append(
            f"{sheet.source}: the column {cells.name!r} is blank, and counts as a text with no "
            f"words, in {rows_in_words(cells.row_numbers[is_blank])}."
        )
    encode_texts = _token_encoder(spec) if spec.tokenizer else _word_hasher(spec)
    return lambda rows: encode_texts([texts[code] for code in cells.codes[rows]])


def _texts_of(cells: Cells) -> list[str]:
    """Return the distinct texts, whichever way their accents and line ends were saved."""
    return [unicodedata.normalize("NFC", text).replace("\r\n", "\n") for text in cells.texts]


def _word_hasher(spec: DataSettings) -> Callable[[Sequence[str]], Floats]:
    """Return a function from texts to their counts of hashed words, scaled to a length of 1."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(n_features=spec.shape[0], alternate_sign=False, dtype=np.float32)
    return lambda texts: hasher.transform(texts).toarray()


def _token_encoder(spec: DataSettings) -> Callable[[Sequence[str]], Floats]:
    """Return a function from texts to rows of input_ids followed by attention_mask."""
    path = Path(spec.tokenizer)
    length = spec.fields[0].width
    tokenizer = _read_tokenizer(path)
    if length <= tokenizer.num_special_tokens_to_add(False):
        raise InputError(f"{path}: data.max-tokens = {length} leaves no room for words. Raise it.")
    pad_ids = (tokenizer.token_to_id(token) for token in _PAD_TOKENS)
    pad_id = next((found for found in pad_ids if found is not None), 0)
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=pad_id, length=length)

    def encode_texts(texts: Sequence[str]) -> Floats:
        # One by one: encode_batch starts threads, which a member's forked processes can't use.
        encodings = map(tokenizer.encode, texts)
        return np.array([each.ids + each.attention_mask for each in encodings], np.float32)

    return encode_texts


def _read_tokenizer(path: Path) -> "Tokenizer":
    """Read a tokenizer, without the padding and truncation that it was saved with."""
    file = tokenizer_file(path)
    try:
        from tokenizers import Tokenizer
    except ImportError as error:
        raise InputError(
            f"{file}: reading a tokenizer takes the tokenizers package. Install it with "
            "`pip install 'fedtally[pretrained]'`."
        ) from error
    try:
        tokenizer: Tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"{file}: can't read it as a tokenizer ({error}). data.tokenizer names a "
            "tokenizer.json, or a folder with one, as `save_pretrained` writes it."
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
