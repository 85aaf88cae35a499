"""A config value: text with its origin, until a consumer converts it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from brainpy.config.brackets import is_bracketed
from brainpy.config.syntax import ARITHMETIC_HINT, CONDITIONAL_HINT, parse_elements
from brainpy.errors import BrainpyError, Span, suggest
from brainpy.files import user_path
from brainpy.source import SourceText

MAX_ELEMENTS = 1_000_000
MAX_INTEGER = 2**64 - 1

_INTEGER = re.compile(r"([-+]?)([0-9]+)")
_DECIMAL = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"[-+]?0x([0-9a-f]{1,32}(\.[0-9a-f]*)?|\.[0-9a-f]+)(p[-+]?[0-9]{1,2})?", re.IGNORECASE)
_INFINITY = re.compile(r"([-+]?)1\.?#INF", re.IGNORECASE)
_WRONGLY_QUOTED = re.compile(r"['“‘].*['”’]")
_TRUE = ("true", "True", "TRUE", "t", "T", "1")
_FALSE = ("false", "False", "FALSE", "f", "F", "0", "")
_MAX_SHOWN = 60


@dataclass(frozen=True, eq=False)
class Value:
    """What a key was given, after substitution."""

    key: str
    """As the user spelt it."""
    key_span: Span
    parts: tuple[SourceText, ...]
    """Several where later `[...]` blocks were merged into the first."""

    @property
    def text(self) -> str:
        """Without quotes, but with brackets."""
        if len(self.parts) > 1:
            raise BrainpyError(
                f"'{self.key}' is given again in [ ], which merges blocks of keys, and it cannot be merged",
                self.parts[1].span,
                "write it in { } to replace the earlier value, or change a part of it through a $variable$",
            )
        return self.parts[0].string

    @property
    def span(self) -> Span:
        return self.parts[0].span

    def span_at(self, offset: int, length: int = 1) -> Span:
        """Find where the user wrote these characters of `text`: in a file, a variable or the command line."""
        return self.parts[0].span_at(offset, length)

    @property
    def is_block(self) -> bool:
        return is_bracketed(self.parts[0].string)

    def mistake(self, wanted: str, hint: str | None = None) -> BrainpyError:
        """Make an error saying that this value is not what its key needs."""
        text = " ".join(self.text.split())
        shown = text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."
        return BrainpyError(f"'{self.key}' must be {wanted}, not '{shown}'", self.span, _diagnose(text) or hint)

    def integer(self) -> int:
        match = _INTEGER.fullmatch(self.text)
        if not match:
            hint = "write it out in decimal digits" if _DECIMAL.fullmatch(self.text) else _number_hint(self.text)
            raise self.mistake("a whole number", hint)
        sign, digits = match[1], match[2].lstrip("0") or "0"
        if len(digits) > len(str(MAX_INTEGER)) or int(digits) > MAX_INTEGER:
            raise self.mistake("a whole number that fits in 64 bits")
        return int(sign + digits)

    def real(self) -> float:
        if _DECIMAL.fullmatch(self.text):
            return float(self.text)
        if _HEXADECIMAL.fullmatch(self.text):
            return float.fromhex(self.text)
        if match := _INFINITY.fullmatch(self.text):
            return -math.inf if match[1] == "-" else math.inf
        raise self.mistake("a number", _number_hint(self.text))

    def boolean(self) -> bool:
        if self.text not in _TRUE + _FALSE:
            raise self.mistake("true or false")
        return self.text in _TRUE

    def choice(self, choices: Sequence[str]) -> str:
        """Return the one of `choices` that this spells, in any letter case."""
        for choice in choices:
            if choice.lower() == self.text.lower():
                return choice
        raise self.mistake("one of its choices", suggest(self.text, filter(None, choices)))

    def path(self) -> Path:
        is_conditional = self.text.startswith("if ") and " then " in self.text
        if not self.text or "\0" in self.text or is_conditional or _WRONGLY_QUOTED.fullmatch(self.text):
            raise self.mistake("a path")
        return user_path(self.text)

    def elements(self) -> list[Value]:
        """Return the elements of an array, with `v*n` written out. A scalar is an array of one."""
        elements: list[Value] = []
        for text in (text for part in self.parts for text in parse_elements(part)):
            count, star = 1, text.string.rfind("*")
            if star > 0 and text.string[-1] not in ")]}":
                repeats = Value(f"the count after '*' in {self.key}", self.key_span, (text.slice(star + 1).strip(),))
                if not _INTEGER.fullmatch(repeats.text) or (count := repeats.integer()) < 0:
                    message = f"'{text.string}' repeats a value, so '*' must be followed by a whole number"
                    raise BrainpyError(message, repeats.span, ARITHMETIC_HINT)
                text = text.slice(0, star).strip()
            if len(elements) + count > MAX_ELEMENTS:
                hint = "the last value of a schedule holds for all later epochs, so it needs no count"
                raise BrainpyError(f"'{self.key}' has more than {MAX_ELEMENTS:,} elements", text.span, hint)
            elements += [Value(self.key, self.key_span, (text,))] * count
        return elements


def _number_hint(text: str) -> str | None:
    if ":" in text:
        return "this setting takes one value, not a schedule"
    if re.search(r"[\d)] *[-+*/] *[\d(]", text):
        return ARITHMETIC_HINT
    return None


def _diagnose(text: str) -> str | None:
    """Give a hint for the habits of other languages that end up inside a value."""
    if re.match(r"if\b", text):
        return CONDITIONAL_HINT
    if "//" in text or "/*" in text or "#" in text:
        return "outside the network builder a comment starts with '#', after a blank"
    if "=" in text and not is_bracketed(text):
        return "items on one line need a ';' between them"
    if _WRONGLY_QUOTED.fullmatch(text):
        return 'only straight double quotes (") are quotes in a config'
    if "$" in text:
        return "a variable is written $name$, with a '$' on both sides"
    return None
