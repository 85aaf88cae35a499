"""The files of a run: keeping its outputs off its inputs, and writing the log file and the `doneFile`."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from brainpy import log
from brainpy.config import Block, TopLevel, Value
from brainpy.errors import BrainpyError, Span
from brainpy.files import Inputs, as_output, check_writable, replacing, user_path
from brainpy.runtime.settings import LogOptions

_SNIFFED_BYTES = 16
_DONE = "Successfully finished at "
_SETTING = re.compile(r"""(?:\b(\w++)[ \t]*+=[ \t]*+)?(?:"([^"\n]*)"|(?<=[= \t])([^\s"=;,{}\[\]()]+))""")
_INPUT_KEY = re.compile(r"(?!output|done|confusion)\w*(file|path)", re.IGNORECASE)


class NotYetWritten(Exception):
    """A check needs a file that an earlier command will write. It is repeated once that command has run."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path


class CommandInputs(Inputs):
    """The inputs of one command. Its check is put off when it comes to a file that is yet to be written."""

    def __init__(self) -> None:
        super().__init__()
        self.is_pending: Callable[[Path], bool] = lambda path: False

    def add(self, path: Path, span: Span | None) -> None:
        super().add(path, span)
        if self.is_pending(path):
            raise NotYetWritten(path)

    def add_future(self, path: Path, span: Span | None) -> None:
        """Add a file that an earlier command will write, and that this check can do without."""
        super().add(path, span)


def named_inputs(top: TopLevel) -> Inputs:
    """Find what the config's text names as an input, also for commands that do not run or cannot be read."""
    values = []
    for key, value in top.contents.values.items():
        # A variable is judged where it is used, since that may be as an output.
        if value.is_block or key == "modelpath" or key not in top.variable_names:
            with suppress(BrainpyError):
                values.append(top.peek(key))
    return _named_in(values)


def visible_inputs(command: Block, trains: bool) -> Inputs:
    """Find the data and the model that a command sees, whether or not it reads them."""
    keys = ("reader", "cvreader") if trains else ("reader", "cvreader", "modelpath")
    owners = {key: block for block in [*command.enclosing()][::-1] for key in keys if key in block.contents.values}
    with suppress(BrainpyError):
        return _named_in([owner.peek(key) for key, owner in owners.items()])
    return Inputs()


def _named_in(values: Iterable[Value]) -> Inputs:
    """Take the values of keys such as `file` and `modelPath`, and strings without a key, as after `include`."""
    named = Inputs()

    def add(text: str, span: Span) -> None:
        if os.path.isfile(path := user_path(text)):  # Any other text may be no path at all.
            named.add(path, span)

    for value in values:
        for part in value.parts:
            if not value.is_block and _INPUT_KEY.fullmatch(value.key):
                add(part.string, part.span)
            for match in _SETTING.finditer(part.string) if value.is_block else ():
                if (text := match[2] or match[3]) and (_INPUT_KEY.fullmatch(match[1]) if match[1] else match[2]):
                    add(text, part.span_at(match.start(), len(match[0])))
    return named


def holds_tensors(path: Path) -> bool:
    """Tell whether a file is one of brainpy's models or checkpoints."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    if b"\0" not in start:  # Text, such as an earlier log, is told without importing JAX.
        return False

    from brainpy.formats.tensor_file import is_tensor_file

    return is_tensor_file(start)


def log_path(options: LogOptions, commands: Sequence[str], rank: int | None) -> Path | None:
    """Return CNTK's name for this worker's log file, if there is to be one. `rank` is None in a serial run."""
    if options.stderr in ("", "-"):
        return None
    if options.timestamping:
        name = "_".join([options.stderr, *commands]) + ".log" + ("" if rank is None else f"rank{rank}")
    else:
        name = options.stderr + (f".rank{rank}" if rank else "")
    return as_output(user_path(name))


def check_log_file(path: Path, span: Span | None) -> None:
    """Refuse a log that cannot be written. It is written in place, so it may be a device or a pipe."""
    if os.path.isdir(path) or not os.access(path, os.W_OK):
        check_writable(path, span)


@contextmanager
def redirected_log(
    path: Path | None, options: LogOptions, last_line: Callable[[BaseException], str] | None = None
) -> Iterator[None]:
    """Honour `stderr=`. An error is written to the file, and still raised so that the console shows it too."""
    if path is None:
        with log.logging_to(sys.stdout) if options.stderr == "-" else nullcontext():
            yield
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a" if options.append_log_file else "w", encoding="utf-8", errors="backslashreplace")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise BrainpyError(f"cannot write the log '{path}': {reason}", options.span("stderr")) from None
    try:
        log.info(f"The log goes to {path}")
        with log.logging_to(file):
            yield
    except (BrainpyError, KeyboardInterrupt) as error:
        with suppress(OSError):
            print(str(error) or "Interrupted.", file=file)
            if last_line:
                print(last_line(error), file=file)
        raise
    finally:
        with suppress(OSError):
            file.close()


def check_done_file(path: Path, span: Span | None) -> None:
    """Refuse a `doneFile` that cannot be written, or that holds something other than an earlier run's mark."""
    check_writable(path, span)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(_DONE))
        if start.strip() and start.lower() != _DONE.lower().encode():
            raise BrainpyError(f"doneFile would replace '{path}', which no run wrote", span, "choose another path")


@contextmanager
def marking_done(path: Path | None, span: Span | None) -> Iterator[None]:
    """Remove an earlier run's `doneFile`, and write it again only on success."""
    if path:
        path.unlink(missing_ok=True)
    yield
    if path:
        with replacing(path, span) as temporary:
            temporary.write_text(f"{_DONE}{time.strftime('%Y/%m/%d %H:%M:%S')}\n")
