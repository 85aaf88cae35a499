"""Explaining what is wrong with a CTF file. This is the slow path: it looks at one line, value by value."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from brainpy.data.readers.ctf.lines import CtfStream
from brainpy.data.readers.numbers import MAX_DIGITS, number_fault
from brainpy.data.source import reading
from brainpy.data.text_blocks import shortened
from brainpy.errors import MAX_CHOICES_LISTED, BrainpyError, Note, Span, nearest

_FIELD = re.compile(r"\|([^|\x00-\x20]*)([^|]*)")
_TOKEN = re.compile(r"[^\x00-\x20]+")
_BYTES_SEARCHED_FOR_NAMES = 16 << 20
_LINE_FORM = "a CTF line is an optional sequence id and then fields, as in: 7 |features 0.5 1.5 |labels 3:1"


class IndexPastDim(BrainpyError):
    """Kept apart so that the reader can add the `dim` that would fit the whole file."""

    def __init__(self, message: str, span: Span, stream: CtfStream, index: int) -> None:
        super().__init__(message, span, f"indices count from 0, so this one needs dim = {index + 1}")
        self.stream = stream
        self.index = index


def absent_stream(path: Path, stream: CtfStream, others: Sequence[CtfStream], first_line: Span) -> BrainpyError | None:
    """Return the error for a stream that the opening of the file lacks altogether, if it does."""
    with reading(path, None) as file:
        found = re.findall(rb"\|([^#|\x00-\x20][^|\x00-\x20]{0,99})", file.read(_BYTES_SEARCHED_FOR_NAMES))
    names = [name.decode(errors="replace") for name in dict.fromkeys(found)]
    if stream.alias in names:
        return None
    if not names:
        if "|" in first_line.text:
            return None
        if re.search(r"\S[,;\t ]+\S", first_line.text):
            message = f"'{path}' looks like CSV or another plain table, not CTF: it has no |name fields"
            return BrainpyError(message, first_line, f'read tables with readerType = "UCIFastReader"; {_LINE_FORM}')
        return BrainpyError(f"'{path}' is not CTF: it has no |name fields", first_line, _LINE_FORM)
    free = [name for name in names if all(name != other.alias for other in others)]
    hint = f'say which one it is, as in alias = "{free[0]}"' if free else None
    if close := nearest(stream.alias, free):
        case = "names in the file are case-sensitive; " if close.lower() == stream.alias.lower() else ""
        hint = f'{case}did you mean alias = "{close}"?'
    listed = ", ".join(f"|{name}" for name in names[:MAX_CHOICES_LISTED]) + (
        ", ..." if len(names) > MAX_CHOICES_LISTED else ""
    )
    message = f"'{path}' has no stream |{stream.alias} for the input '{stream.name}'; its streams are {listed}"
    return BrainpyError(message, stream.spec.span, hint, [Note("the data starts here", first_line)])


def explain(line: Span, streams: Sequence[CtfStream], parsed: Collection[str], dtype: np.dtype) -> BrainpyError:
    """Return the first thing wrong with a line that was found to be bad."""
    text = line.text
    if "\r" in text:
        return _at(line, text.index("\r"), 1, "lines end in a bare CR", "save the file with LF or CRLF line ends")
    head = text.partition("|")[0]
    key = re.match(r"[\x00-\x20]*([0-9]+)", head)
    if key and (len(key[1]) > MAX_DIGITS or int(key[1]) >= 2**64):
        return _at(line, key.start(1), len(key[1]), f"a sequence id has at most {MAX_DIGITS} digits and 64 bits")
    if stray := _TOKEN.search(head, key.end() if key else 0):
        message = f"expected a field such as |name, not {shortened(stray[0])!r}"
        return _at(line, stray.start(), len(stray[0]), message, _LINE_FORM)

    fields = [field for field in _FIELD.finditer(text) if not field[1].startswith("#")]
    seen = set()
    for field in fields:
        for stream in (stream for stream in streams if stream.alias == field[1]):
            if stream.name in seen:
                message = f"|{stream.alias} occurs twice on this line"
                return _at(line, field.start(), len(field[1]) + 1, message, "each sample takes a line of its own")
            seen.add(stream.name)
            fault = _sparse_fault if stream.spec.sparse else _dense_fault
            if stream.name in parsed and (error := fault(line, field, stream, dtype)):
                return error
    wanted = ", ".join(f"|{stream.alias}" for stream in streams)
    if not fields:
        return _at(line, 0, len(text), f"this line has a number but no field; expected {wanted}", _LINE_FORM)
    name = fields[0][1]
    close = nearest(name, [stream.alias for stream in streams])
    hint = f"did you mean |{close}?" if close else None if name else "the name follows the bar without a space"
    return _at(line, fields[0].start(), len(name) + 1, f"this line has none of the reader's streams ({wanted})", hint)


def _dense_fault(line: Span, field: re.Match[str], stream: CtfStream, dtype: np.dtype) -> BrainpyError | None:
    tokens, dim = list(_TOKEN.finditer(line.text, *field.span(2))), stream.spec.dim
    for token in tokens:
        if re.match(r"[0-9]+:", token[0]):
            message = f"|{stream.alias} is declared dense, but has index:value pairs"
            return _at(line, token.start(), len(token[0]), message, f"set format = \"sparse\" for '{stream.name}'")
        if error := _value_fault(line, token.start(), token[0], stream, dtype):
            return error
    if len(tokens) == dim:
        return None
    values = "1 value" if len(tokens) == 1 else f"{len(tokens)} values"
    message = f"|{stream.alias} has {values}, but '{stream.name}' has dim = {dim}"
    hint = f"if all lines are like this, set dim = {len(tokens)}" if tokens else None
    if len(tokens) > dim:
        return _at(line, tokens[dim].start(), tokens[-1].end() - tokens[dim].start(), message, hint)
    if len(tokens) == 1 and tokens[0][0].isdigit():
        hint = f'if it is a class number, write it as {tokens[0][0]}:1 and set format = "sparse"; {hint}'
    return _at(line, field.start(), len(field[0].rstrip()), message, hint)


def _sparse_fault(line: Span, field: re.Match[str], stream: CtfStream, dtype: np.dtype) -> BrainpyError | None:
    tokens, dim = list(_TOKEN.finditer(line.text, *field.span(2))), stream.spec.dim
    seen = set()
    for token in tokens:
        index, colon, value = token[0].partition(":")
        if not colon:
            message = f"|{stream.alias} is declared sparse, but '{shortened(token[0])}' is not an index:value pair"
            hint = None if ":" in field[2] else f"set format = \"dense\" for '{stream.name}'"
            if len(tokens) == 1 and dim > 1 and index.isdigit():
                hint = f"class {index} is written {index}:1"
            return _at(line, token.start(), len(token[0]), message, hint)
        if not re.fullmatch(rf"[0-9]{{1,{MAX_DIGITS - 1}}}", index):
            message = f"'{shortened(index)}' in |{stream.alias} is not an index; those are whole numbers from 0"
            return _at(line, token.start(), len(index), message)
        if int(index) >= dim:
            message = f"index {index} in |{stream.alias} is too large: '{stream.name}' has dim = {dim}"
            span = Span(line.path, line.line, token.start() + 1, line.text, len(index))
            return IndexPastDim(message, span, stream, int(index))
        if int(index) in seen:
            message = f"index {index} occurs twice in this sample of |{stream.alias}"
            return _at(line, token.start(), len(index), message, "give each index once, with the sum of its values")
        seen.add(int(index))
        if not value:
            return _at(line, token.start(), len(token[0]), f"index {index} in |{stream.alias} has no value")
        if error := _value_fault(line, token.start() + len(index) + 1, value, stream, dtype):
            return error
    return None


def _value_fault(line: Span, start: int, text: str, stream: CtfStream, dtype: np.dtype) -> BrainpyError | None:
    fault = number_fault(text, dtype)
    if fault is None:
        return None
    hint = None
    if "," in text or ";" in text:
        hint = "separate values with spaces, and write decimals with a point"
    elif text.startswith("#"):
        hint = "a comment starts with |#"
    return _at(line, start, len(text), f"in |{stream.alias}, {fault}", hint)


def _at(line: Span, start: int, length: int, message: str, hint: str | None = None) -> BrainpyError:
    return BrainpyError(message, Span(line.path, line.line, start + 1, line.text, length), hint)
