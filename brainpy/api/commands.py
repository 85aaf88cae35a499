"""Running a config's commands from Python."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from brainpy.actions.base import CommandResult
from brainpy.api.inputs import check_type, checked_path
from brainpy.config.arguments import FREE_TEXT
from brainpy.errors import BrainpyError, suggest
from brainpy.log import logging_to
from brainpy.runner.run import run_commands
from brainpy.sweeps.space import RANGE
from brainpy.sweeps.sweep import run_sweep

if TYPE_CHECKING:
    from brainpy.sweeps.results import SweepResults


class UnknownCommand(BrainpyError, KeyError):
    """A name that none of a run's commands has."""


class Results(Sequence[CommandResult]):
    """The result of each command that ran, by position or by name. A name gives the last command of that name."""

    def __init__(self, results: Sequence[CommandResult]) -> None:
        self._results = tuple(results)

    @overload
    def __getitem__(self, key: int | str) -> CommandResult: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[CommandResult]: ...
    def __getitem__(self, key: int | str | slice) -> CommandResult | Sequence[CommandResult]:
        if not isinstance(key, str):
            return self._results[key]
        for result in reversed(self._results):
            if result.command.lower() == key.lower():
                return result
        raise UnknownCommand(f"no command '{key}' ran", hint=suggest(key, (result.command for result in self)))

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"Results({list(self._results)})"


def run(config: str | os.PathLike[str], /, *arguments: str, quiet: bool = False, **overrides: Any) -> Results:
    """Do what `brainpy configFile=config ARGUMENTS key=value ...` does, and return each command's result.

    A dict among the overrides is merged into the block of that name, and a list is an array. The log goes to
    standard error; if `quiet`, only to the handlers of the `brainpy` logger.
    """
    settings = [
        f"{key}={value}" if isinstance(value, str) and FREE_TEXT.match(f"{key}=") else _setting(key, value)
        for key, value in overrides.items()
    ]
    with nullcontext() if quiet else logging_to(sys.stderr):
        results = run_commands([*_command_line(config, arguments), *settings])
    return Results(results)


def sweep(config: str | os.PathLike[str], /, *arguments: str, quiet: bool = False, **overrides: Any) -> "SweepResults":  # noqa: UP037  (`inspect.signature` would not find it)
    """Do what `brainpy sweep configFile=config ARGUMENTS key=value ...` does, and return the runs, the best first.

    Overrides are as for `run`, except that a list holds the values to sweep. A run that fails raises no error.
    """
    settings = [_setting(key, value, sweeps=True) for key, value in overrides.items()]
    with nullcontext() if quiet else logging_to(sys.stderr):
        return run_sweep([*_command_line(config, arguments), *settings])


def _command_line(config: str | os.PathLike[str], arguments: Sequence[str]) -> list[str]:
    path = checked_path("config", config)
    for argument in arguments:
        check_type("each argument", argument, str, "a string such as 'maxEpochs=3'")
    return [f'configFile="{path}"', *arguments]


def _setting(key: str, value: Any, sweeps: bool = False) -> str:
    if sweeps and isinstance(value, list | range | np.ndarray):
        return f"{key}={','.join(_spelt(key, each) for each in value)}"
    if sweeps and isinstance(value, Mapping):
        return f"{key}=[{';'.join(_setting(inner, each, sweeps) for inner, each in value.items())}]"
    if sweeps and isinstance(value, str) and RANGE.fullmatch(value):
        return f"{key}={value}"
    return f"{key}={_spelt(key, value)}"


def _spelt(key: str, value: Any) -> str:
    """Spell a Python value as config text. Strings are that already, so schedules and blocks can be written out."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    match value:
        case bool():
            return str(value).lower()
        case int() | float():
            return repr(value)
        case os.PathLike():
            return f'"{os.fspath(value)}"'
        case str():
            plain = not set(value) & set(";,\n") or value.lstrip()[0] in '"([{'
            return value if plain and value else f'"{value}"'
        case Mapping():
            return "[" + "\n".join(_setting(inner, each) for inner, each in value.items()) + "]"
        case list() | tuple():
            return "(" + ":".join(_spelt(key, each) for each in value) + ")"
    raise BrainpyError(
        f"the override '{key}' is {type(value).__name__}, which a config cannot hold",
        hint="give a number, a Boolean, a string, a path, a list or a dict",
    )
