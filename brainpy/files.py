"""Reading users' text files, and writing files so that they are whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from brainpy.errors import BrainpyError, Span


def user_path(text: str) -> Path:
    """A path as configs write it: backslashes separate folders on every system."""
    return Path(text.replace("\\", "/"))


def read_text(path: Path, span: Span | None = None) -> str:
    """A UTF-8 file without its byte order mark, with `\\n` line ends. `span` is where the user named it."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BrainpyError(f"cannot read '{path}': {error.strerror}", span) from None
    except ValueError as error:
        raise BrainpyError(
            f"'{path}' is not UTF-8 text: {error}", span, "if it is UTF-16 or another encoding, save it as UTF-8"
        ) from None


def read_words(path: Path, span: Span | None = None) -> list[str]:
    """A word list: one word a line, numbered from 0. Blank lines and blanks around a word do not count."""
    return [word for line in read_text(path, span).split("\n") if (word := line.strip(" \t"))]


@contextmanager
def replacing(path: Path, span: Span | None = None) -> Iterator[Path]:
    """Yield a temporary name to write to; on success it is synced and renamed to `path`."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise BrainpyError(f"cannot write '{path}': {error.strerror or error}", span) from None
