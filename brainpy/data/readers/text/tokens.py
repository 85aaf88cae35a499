"""Splitting fields into tokens, and deriving others from those. Each distinct token of a block is handled once."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy import extras
from brainpy.data.ragged import bytes_of
from brainpy.data.readers.text.lines import lengths_of
from brainpy.data.readers.text.options import TextStreamOptions
from brainpy.errors import BrainpyError, Span

_SHAPE_RULES = ((r"[\p{Ll}\p{Lo}\p{Lm}\p{M}]+", "x"), (r"[\p{Lu}\p{Lt}]", "X"), ("XXX+", "XX"), (r"\p{N}+", "d"))


class Tokens(NamedTuple):
    """The tokens of some fields, end to end."""

    lengths: np.ndarray
    """`[fields]`: how many each has."""
    codes: np.ndarray
    """`[tokens]`: the place of each in `distinct`."""
    distinct: pa.StringArray
    """In the order of their first use."""


def split(fields: pa.StringArray, kind: str) -> Tokens:
    """Split fields that have no blanks around them. The words of a set may have commas between them instead."""
    if kind == "characters":
        points = np.frombuffer(str(bytes_of(fields), "utf-8").encode("utf-32-le"), np.uint32)
        encoded = pa.array(points).dictionary_encode()
        distinct = pa.array(map(chr, encoded.dictionary.to_pylist()), pa.string())
        return Tokens(pc.utf8_length(fields).to_numpy(), encoded.indices.to_numpy(), distinct)
    if kind == "whole":
        lengths, tokens = np.ones(len(fields), int), fields
    else:
        if kind == "set":
            fields = pc.utf8_trim_whitespace(pc.replace_substring(fields, ",", " "))
        is_ascii = np.frombuffer(bytes_of(fields), np.uint8).max(initial=0) <= 0x7F
        lists = pc.ascii_split_whitespace(fields) if is_ascii else pc.utf8_split_whitespace(fields)
        lengths, tokens = np.diff(lists.offsets.to_numpy()), lists.values
        if (empty := lengths_of(fields) == 0).any():
            lengths, tokens = lengths - empty, tokens.filter(lengths_of(tokens) > 0)
    encoded = tokens.dictionary_encode()
    return Tokens(lengths, encoded.indices.to_numpy(), encoded.dictionary)


def derive(tokens: Tokens, settings: TextStreamOptions) -> Tokens:
    """Apply a stream's `shape`, `lowercase`, `prefix` and `suffix`."""
    forms = tokens.distinct
    for pattern, letter in _SHAPE_RULES if settings.shape else ():
        forms = pc.replace_substring_regex(forms, pattern, letter)
    if settings.lowercase and not settings.shape:
        forms = pc.utf8_lower(forms)
    if settings.prefix or settings.suffix:
        forms = pc.utf8_slice_codeunits(forms, -(settings.suffix or 0), settings.prefix)
    if forms is tokens.distinct:
        return tokens
    encoded = forms.dictionary_encode()
    return Tokens(tokens.lengths, encoded.indices.to_numpy()[tokens.codes], encoded.dictionary)


class Subwords:
    """The tokens of a `tokenizer.json`. It adds no special tokens, and neither pads nor truncates."""

    def __init__(self, definition: str, span: Span | None = None) -> None:
        library: Any = extras.require("tokenizers", extra="tokenizers", span=span)
        try:
            parts = json.loads(definition)
            loaded = library.Tokenizer.from_str(json.dumps(parts | {"padding": None, "truncation": None}))
            # Since version 1 of the library, it is a compiled tokenizer that encodes.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # The library raises nothing more specific.
            raise BrainpyError(f"this is no tokenizer.json of the tokenizers library: {error}", span) from None
        self._added = parts.get("added_tokens", [])

    def words(self) -> list[str]:
        """List the tokens by index."""
        known = {index: token for token, index in self._tokenizer.get_vocab().items()}
        return [known.get(index, f"<unused {index}>") for index in range(max(known, default=0) + 1)]

    def special_tokens(self) -> list[str]:
        return [token["content"] for token in self._added if token.get("special")]

    def encode(self, fields: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
        """Return `[fields]` of lengths and `[tokens]` of indices."""
        try:
            encoded = self._tokenizer.encode_batch(fields.to_pylist(), add_special_tokens=False)
        except Exception as error:
            raise BrainpyError(f"the tokenizer cannot read this text: {error}") from None
        lists = pa.array([each.ids for each in encoded], pa.list_(pa.int32()))
        return np.diff(lists.offsets.to_numpy()), lists.values.to_numpy()

    def decode(self, sequences: list[list[int]]) -> list[str]:
        return [self._tokenizer.decode(indices, skip_special_tokens=False) for indices in sequences]
