"""The `brainpy` command. It imports little until it knows what is asked, so that help and errors come at once."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import brainpy
from brainpy import log
from brainpy.errors import LOOSE_MISS, BrainpyError, ErrorGroup, nearest, out_of_memory
from brainpy.files import Inputs, tracking
from brainpy.runtime.allocator import keep_frames, keep_freed_memory

HELP = """\
usage: brainpy configFile=FILE.cntk [key=value ...]
       brainpy FILE.cntk [key=value ...]
       brainpy -f FILE.bs [-D name=value] [-I FOLDER] [--cd FOLDER]
       brainpy SUBCOMMAND [--help] ...

Run a CNTK BrainScript config on JAX. Files and arguments are read from left
to right as one config, so the last assignment wins.

common arguments:
  configFile=A.cntk+B.cntk     the config files
  command=Train:Test           the blocks to run, in order
  NAME=VALUE                   set a top-level key or $NAME$ variable
  "Train=[SGD=[maxEpochs=1]]"  change a key inside a block
  deviceId=auto|cpu|-1|N       where to compute
  precision=float|double       or tf32 or bfloat16, on an accelerator
  traceLevel=1                 log the criterion as minibatches go by
  makeMode=false               train afresh instead of resuming
  seed=N                       vary initial values, shuffling and dropout
  stderr=FILE                  write the log to a file
  currentDirectory=FOLDER      work in another folder from here on
  parallelTrain=true           train on several workers or devices

subcommands:
  check     validate a config and its data, and show the layers
  sweep     run a config with many settings, and rank the results
  predict   add a model's answers to text or a table
  inspect   show a model's inputs, outputs, shapes and parameter counts
  export    convert a model to ONNX, NumPy's .npz or CNTK's format
  txt2ctf   convert tokenised text to the CNTK Text Format
  curves    draw a run's learning curves

options:
  -h, --help   show this text
  --version    show the version
"""

SUBCOMMANDS = ("check", "sweep", "predict", "inspect", "export", "txt2ctf", "curves")
"""Each is the module of that name beside this one, with a function `main(argv)`."""

INTERRUPTED = 130
BROKEN_PIPE = 141
GC_THRESHOLD = 100_000
"""Importing JAX makes so many objects that, at the default threshold, collecting takes much of the start-up."""


def main(as_cntk: bool = False) -> NoReturn:
    """Run `sys.argv` and end the process."""
    gc.set_threshold(GC_THRESHOLD)
    keep_freed_memory()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Otherwise each instruction of a compiled program names all the calls that led to it, which takes memory to load.
    os.environ.setdefault("JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS", "false")
    for stream in (sys.stdout, sys.stderr):
        # A pipe gets the bytes that a file would, whatever the system's code page.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        elif isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    try:
        status = keep_frames(lambda: run_command_line(sys.argv[1:], owns_process=True, as_cntk=as_cntk))
    except Exception as error:
        sys.excepthook(*sys.exc_info())
        if as_cntk:
            _report_as_cntk(error)
        status = 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    if workers := sys.modules.get("brainpy.training.distributed.launch"):
        workers.finish(failed=status != 0)
    # Every file is closed by now, and Python's own clean-up of JAX is slow.
    os._exit(status)


def run_command_line(arguments: Sequence[str], *, owns_process: bool = False, as_cntk: bool = False) -> int:
    """Do what the arguments say, print any error, and return the exit status."""
    if as_cntk:  # Scripts pass unset variables, and CNTK reads those as empty lines.
        arguments = [argument for argument in arguments if argument.strip()]
    try:
        status = _dispatch(arguments, owns_process, as_cntk)
        sys.stdout.flush()
        return status
    except SystemExit as stop:  # From a subcommand's --help or usage error.
        return 1 if stop.code else 0
    except KeyboardInterrupt:
        _report("\nInterrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except Exception as error:
        mistake = _as_mistake(error)
        if mistake is None:
            raise
        _report(f"{mistake}\n\n{mistake.message}." if isinstance(mistake, ErrorGroup) else str(mistake))
        if as_cntk:
            _report_as_cntk(mistake)
        return 1


def _dispatch(arguments: Sequence[str], owns_process: bool, as_cntk: bool) -> int:
    if not arguments:
        _report(HELP.rstrip())
        return 1
    first = arguments[0]
    if first not in SUBCOMMANDS:
        if first == "help" or "--help" in arguments or "-h" in arguments:
            print(HELP, end="")
            return 0
        if "--version" in arguments:
            print(f"brainpy {brainpy.__version__}")
            return 0
        if first.isalnum() and (close := nearest(first, SUBCOMMANDS, LOOSE_MISS)):
            raise BrainpyError(f"unknown subcommand '{first}'", hint=f"did you mean '{close}'?")

    with log.logging_to(sys.stderr), tracking(Inputs()):
        if first in SUBCOMMANDS:
            importlib.import_module(f"brainpy.cli.{first}").main(list(arguments[1:]))
        else:
            from brainpy.runner.run import run_commands

            run_commands(arguments, owns_process=owns_process, as_cntk=as_cntk)
    return 0


def _as_mistake(error: Exception) -> BrainpyError | None:
    """Return the message for a failure of the user's input or machine. Anything else is a bug, and gets None."""
    if isinstance(error, BrainpyError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return BrainpyError(f"'{error.filename}': {error.strerror}" if error.filename else error.strerror)
    return out_of_memory(error)


def _report_as_cntk(error: Exception) -> None:
    from brainpy.runner.cntk_log import exception_line

    _report(exception_line(error))


def _report(message: str) -> None:
    with suppress(OSError):
        if not sys.stderr.isatty():
            print(message, file=sys.stderr)
            return

        from rich.console import Console
        from rich.text import Text

        text = Text(message)
        text.highlight_regex(r"(?m)(?:^|(?<=\d: ))error:|(?<= )\^+$", "bold red")
        text.highlight_regex(r"(?m)(?:^|(?<=\d: ))(?:note|hint):", "bold cyan")
        Console(stderr=True, soft_wrap=True).print(text)
