"""Errors and warnings as data: a message, where in the user's files, and what to try."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

EXCERPT_WIDTH = 160
MAX_CHOICES_LISTED = 30
NEAR_MISS = 0.8
"""How alike two names must be, by difflib's ratio, for one to count as a misspelling of the other."""
LOOSE_MISS = 0.7
"""The same where only a few names could be meant."""
CLOSE_MISS = 0.85
"""One wrong letter in seven, where many other names are legitimate."""
ANY_MISS = 0.6
"""difflib's default, for a mere suggestion."""
SAME_START_LETTERS, SAME_START_BONUS = 4, 0.02
"""People mostly get the start of a name right, so that decides between nearly equal choices."""


@dataclass(frozen=True, slots=True)
class Span:
    """A part of one line of a file. Lines and columns count from 1."""

    path: str
    line: int
    column: int
    text: str
    """The whole line, without its ending."""
    length: int = 1

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """Show the line with carets under the span. A long line is cut to the part around it."""
        first = max(0, self.column - EXCERPT_WIDTH // 2) if len(self.text) > EXCERPT_WIDTH else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[first : first + EXCERPT_WIDTH]).rstrip()
        indent = self.column - 1 - first
        if first:
            shown, indent = "..." + shown, indent + 3
        carets = "^" * max(1, min(self.length, len(shown) - indent))
        if len(self.text) > first + EXCERPT_WIDTH:
            shown += "..."
        gutter = " " * len(str(self.line))
        return f"  {self.line} | {shown}\n  {gutter} | {' ' * indent}{carets}"


@dataclass(frozen=True, slots=True)
class Note:
    """Further facts about an error, perhaps at a second place."""

    message: str
    span: Span | None = None


class BrainpyError(Exception):
    """A mistake in the user's config, data or model. Any other exception is a bug in brainpy."""

    def __init__(
        self, message: str, span: Span | None = None, hint: str | None = None, notes: Sequence[Note] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint
        self.notes = tuple(notes)

    def mistakes(self) -> Sequence[BrainpyError]:
        """List the single errors that this one stands for."""
        return [self]

    def at(self, span: Span | None) -> BrainpyError:
        """Return this error, placed at `span` unless it has a place already."""
        self.span = self.span or span
        return self

    def render(self, severity: str = "error") -> str:
        parts = [_located(severity, self.message, self.span)]
        parts += [_located("note", note.message, note.span) for note in self.notes]
        if self.hint:
            parts.append(f"hint: {self.hint}")
        return "\n".join(parts)

    def __str__(self) -> str:
        return self.render()


class ErrorGroup(BrainpyError):
    """Several independent mistakes, reported together."""

    def __init__(self, errors: Sequence[BrainpyError]) -> None:
        super().__init__(f"{len(errors)} errors")
        self.errors = tuple(errors)

    def mistakes(self) -> Sequence[BrainpyError]:
        return self.errors

    def render(self, severity: str = "error") -> str:
        return "\n\n".join(error.render(severity) for error in self.errors)


class Diagnostics:
    """Collects independent errors and warnings. Each is kept once, though several commands may repeat it."""

    def __init__(self) -> None:
        self.errors: list[BrainpyError] = []
        self.warnings: list[BrainpyError] = []
        self._seen: set[tuple[Span | None, str]] = set()

    def add(self, error: BrainpyError) -> None:
        self.errors += filter(self._is_new, error.mistakes())

    def warn(self, warning: BrainpyError) -> None:
        self.warnings += filter(self._is_new, [warning])

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Add the error that the body raises, and go on."""
        try:
            yield
        except BrainpyError as error:
            self.add(error)

    def raise_any(self) -> None:
        if self.errors:
            raise ErrorGroup(self.errors) if len(self.errors) > 1 else self.errors[0]

    def _is_new(self, error: BrainpyError) -> bool:
        count = len(self._seen)
        self._seen.add((error.span, error.message))
        return len(self._seen) > count


def out_of_memory(error: Exception, training: bool = False) -> BrainpyError | None:
    """Return a message that names the settings to lower, if the host or a device ran out of memory."""
    signs = ("RESOURCE_EXHAUSTED", "CUDA_ERROR_OUT_OF_MEMORY", "STATUS_ALLOC_FAILED")
    if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in signs):
        return None
    hint = "lower minibatchSize"
    if training:
        hint += (
            " in the SGD block, or keep it and set maxSamplesInRAM there to compute each minibatch in parts; "
            "for long sequences, set truncated=true and a truncationLength"
        )
    return BrainpyError(f"out of memory: {next(iter(str(error).splitlines()), '')}".rstrip(": "), hint=hint)


def _located(severity: str, message: str, span: Span | None) -> str:
    return f"{span}: {severity}: {message}\n{span.excerpt()}" if span else f"{severity}: {message}"


def nearest(word: str, choices: Iterable[str], cutoff: float = ANY_MISS) -> str | None:
    """Return the choice that `word` most likely misspells, whatever its letter case."""
    by_folded = {choice.lower(): choice for choice in choices}
    folded = word.lower()

    def likeness(choice: str) -> float:
        starts_alike = choice[:SAME_START_LETTERS] == folded[:SAME_START_LETTERS]
        return difflib.SequenceMatcher(None, choice, folded).ratio() + SAME_START_BONUS * starts_alike

    close = difflib.get_close_matches(folded, by_folded, cutoff=cutoff)
    return by_folded[max(close, key=likeness)] if close else None


def suggest(word: str, choices: Iterable[str]) -> str | None:
    """Make a hint for an unknown `word`: the nearest choice, and the choices unless they are very many."""
    known = list(dict.fromkeys(choices))
    close = nearest(word, known)
    parts = [f"did you mean '{close}'?"] if close else []
    if known and known != [close] and len(known) <= MAX_CHOICES_LISTED:
        parts.append(f"{'The' if close else 'the'} choices are: {', '.join(known)}")
    return " ".join(parts) or None
