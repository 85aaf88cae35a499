"""Reading users' files, and writing files that are whole or absent and that never replace an input.

Whatever reads a user's file calls `note_input`, as `read_text` does, and whatever writes one goes through
`replacing`. Inside `tracking`, that is all it takes for an input to be safe.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from brainpy.errors import BrainpyError, Note, Span

STANDARD_OUTPUT = Path("-")

_COMMENT_OR_UNDECODED = re.compile(r"(?<!\S)#.*|//.*|/\*(?s:.*?)(?:\*/|\Z)|(\ufffd)")
_ENCODING_HINT = "if it is UTF-16 or another encoding, save it as UTF-8"


class Redirection(Protocol):
    """Moves a config's outputs elsewhere, as a sweep does."""

    def output(self, path: Path) -> Path:
        """Return where a file, or all files whose names start so, are to be written."""

    def input(self, path: Path) -> Path:
        """Return where a file is to be found, which differs if it is one of the outputs."""


_redirection: ContextVar[Redirection | None] = ContextVar("redirection", default=None)


@contextmanager
def redirecting(redirection: Redirection) -> Iterator[None]:
    """Apply `redirection` to what `user_path` and `as_output` return in this thread."""
    token = _redirection.set(redirection)
    try:
        yield
    finally:
        _redirection.reset(token)


def as_output(path: Path) -> Path:
    """Say that a path from the config names something to write, and return where that goes."""
    return redirection.output(path) if (redirection := _redirection.get()) else path


def user_path(text: str) -> Path:
    """Convert a path as configs write it: backslashes separate folders on every system."""
    path = Path(text.replace("\\", "/"))
    return redirection.input(path) if (redirection := _redirection.get()) else path


def same_file(first: Path, second: Path) -> bool:
    """Tell whether two paths name one file, through any links and letter case. It need not exist yet."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)
    except ValueError:  # A null character.
        return False


class Inputs:
    """Files that no output may replace, each with the place where the user named it. There may be millions."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.files: dict[Path, Span | None] = {}
        self.lists: list[Callable[[Path], Span | None]] = []
        """For each list of too many files to add, what finds the line that names an existing file."""
        self._by_identity: dict[object, list[Path]] = {}
        for path in paths:
            self.add(path, None)

    def add(self, path: Path, span: Span | None) -> None:
        if (path := path.absolute()) not in self.files:
            self.files[path] = span
            for identity in _identities(path):
                self._by_identity.setdefault(identity, []).append(path)

    def find(self, path: Path) -> Path | None:
        """Return the one of these files that `path` names, if any. It need not exist yet."""
        alike = (each for identity in _identities(path) for each in self._by_identity.get(identity, ()))
        return next((each for each in alike if same_file(path, each)), None)

    def __contains__(self, path: Path) -> bool:
        return os.path.isfile(path) and self.find(path) is not None

    def protect_from(self, output: Path, span: Span | None) -> None:
        """Raise an error if `output` is one of the files, which need not exist yet. A device loses nothing."""
        found = self.find(output) if os.path.isfile(output) or not os.path.exists(output) else None
        listed = (line for find in self.lists if os.path.isfile(output) and (line := find(output)))
        named = self.files[found] if found else next(listed, None)
        if found or named:
            notes = [Note("it is named as an input here", named)] if named and named != span else []
            raise BrainpyError(f"writing '{output}' would replace an input", span, "choose another path", notes)


def _identities(path: Path) -> list[object]:
    """Return what two names of one file share at least one of: the path without links or case, and the inode."""
    identities: list[object] = []
    with suppress(OSError, ValueError):
        identities.append(os.path.realpath(path).casefold())
        identities.append(os.stat(path).st_ino)
    return identities


_tracked: ContextVar[Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def tracking(inputs: Inputs | None) -> Iterator[None]:
    """Add the files that this thread reads to `inputs`, and refuse to replace any of those. None turns that off."""
    token = _tracked.set(inputs)
    try:
        yield
    finally:
        _tracked.reset(token)


def note_input(path: Path, span: Span | None = None) -> None:
    """Say that a user's file is about to be read."""
    if (inputs := _tracked.get()) is not None:
        inputs.add(path, span)


def note_listed_inputs(find: Callable[[Path], Span | None]) -> None:
    """Say that a list's files are about to be read. `find` gives the line that names an existing file, if any does."""
    if (inputs := _tracked.get()) is not None:
        inputs.lists.append(find)


def read_text(path: Path, span: Span | None = None, errors: str = "strict") -> str:
    """Read a UTF-8 file without its byte order mark, with `\\n` line ends. `span` is where the user named it."""
    note_input(path, span)
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise BrainpyError(f"cannot read '{path}': {error.strerror}", span) from None
    except ValueError as error:
        raise BrainpyError(f"'{path}' is not UTF-8 text: {error}", span, _ENCODING_HINT) from None


def zero_bytes_error(path: Path, span: Span | None) -> BrainpyError:
    """Make the error for a file that should be text but has zero bytes, which UTF-8 decoding lets through."""
    return BrainpyError(f"'{path}' has zero bytes: it is UTF-16 or no text at all", span, "save it as UTF-8")


def read_code(path: Path, span: Span | None = None) -> str:
    """Read a config or a script. Its comments may be in any encoding, as for CNTK; the rest must be UTF-8."""
    text = read_text(path, span, errors="replace")
    if found := "\ufffd" in text and next((each for each in _COMMENT_OR_UNDECODED.finditer(text) if each[1]), None):
        line = text.count("\n", 0, found.start()) + 1
        raise BrainpyError(f"'{path}' is not UTF-8 text, in line {line}", span, _ENCODING_HINT)
    return text


def check_writable(path: Path, span: Span | None = None) -> None:
    """Refuse a file that plainly cannot be written, without creating anything."""
    folder = next(parent for parent in (*path.parents, Path()) if os.path.exists(parent))
    hint = "choose another path"
    if os.path.isdir(path):
        cause, hint = "it is a folder", "name a file inside it"
    elif os.path.exists(path) and not os.path.isfile(path):
        cause = "it is a device or a pipe, which the new file would replace"
    elif not folder.is_dir():
        cause = f"'{folder}' is a file, not a folder"
    elif not os.access(folder, os.W_OK | os.X_OK):
        cause = f"the folder '{folder}' is not writable"
    else:
        return
    raise BrainpyError(f"cannot write '{path}': {cause}", span, hint)


@contextmanager
def replacing(path: Path, span: Span | None = None) -> Iterator[Path]:
    """Yield a temporary name to write to; on success it is synced and renamed to `path`."""
    check_writable(path, span)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            if (inputs := _tracked.get()) is not None:
                inputs.protect_from(path, span)
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise BrainpyError(f"cannot write '{path}': {error.strerror or error}", span) from None


def unfinished_files(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each temporary file of `replacing` in a folder, with the path that it was meant for."""
    for path in folder.glob(".*.tmp"):
        if match := re.fullmatch(r"\.(.+)\.[0-9]+\.tmp", path.name):
            yield path, path.with_name(match[1])


@contextmanager
def open_output(path: Path, span: Span | None) -> Iterator[Callable[[bytes | memoryview], object]]:
    """Yield a function that writes whole UTF-8 texts to a file, or to standard output if `path` is `-`."""
    if path == STANDARD_OUTPUT:
        yield lambda text: sys.stdout.write(str(text, "utf-8"))
        sys.stdout.flush()
    else:
        with replacing(path, span) as temporary, temporary.open("wb") as file:
            yield file.write
