"""The lines of CNTK's log that scripts and cluster tools wait for. Only the `cntk` command writes them."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from brainpy import log
from brainpy.actions.base import CommandResult
from brainpy.errors import BrainpyError
from brainpy.runner.commands import Command


def exception_line(error: BaseException) -> str:
    """Return the last line of a failed run."""
    message = error.mistakes()[0].message if isinstance(error, BrainpyError) else str(error) or type(error).__name__
    return "EXCEPTION occurred: " + " ".join(message.splitlines())


@contextmanager
def timestamps() -> Iterator[None]:
    """Put the time before each entry of the log."""

    def stamp(record: logging.LogRecord) -> bool:
        record.msg = time.strftime("%m/%d/%Y %H:%M:%S: ") + record.msg
        return True

    log.logger.addFilter(stamp)
    try:
        yield
    finally:
        log.logger.removeFilter(stamp)


class ProgressTrace:
    """Marks where each training begins and ends, and then prints the share of all epochs that is done."""

    def __init__(self, commands: Sequence[Command], prints: bool) -> None:
        from brainpy.actions.train import Train

        self._prints, self._done = prints, 0
        self._epochs: dict[str, int] = {}
        self._total = 0
        for command in commands:
            if isinstance(action := command.action, Train):
                self._epochs[command.block.name] = action.sgd.max_epochs
                self._total += action.sgd.max_epochs
                log.info(f"CNTKModelPath: {action.sgd.model_path}")
                log.info(f"CNTKCommandTrainInfo: {command.block.name} : {action.sgd.max_epochs}")
        log.info(f"CNTKCommandTrainInfo: CNTKNoMoreCommands_Total : {self._total}")

    def begin(self, command: Command) -> None:
        if command.action.trains:
            log.info(f"CNTKCommandTrainBegin: {command.block.name}")

    def end(self, command: Command, result: CommandResult) -> None:
        if command.action.trains:
            self._done += self._epochs[command.block.name]
            if self._prints and self._total:
                print(f"PROGRESS: {self._done / self._total:.2%}")
                print(f"EVALERR: {next(iter(result.metrics.values()), 0):.7f}%", flush=True)
            log.info(f"CNTKCommandTrainEnd: {command.block.name}")
