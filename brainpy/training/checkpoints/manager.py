"""Writing a run's models and checkpoints, in an order that leaves them usable wherever the run is killed.

A checkpoint is written before its model, and older ones are deleted after it. Each file appears whole by a rename.
The final model comes last, so a run is finished exactly if that exists.
"""

import copy
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from brainpy import log
from brainpy.errors import BrainpyError, Span
from brainpy.files import replacing
from brainpy.formats import load_model, save_model
from brainpy.graph.node import Network
from brainpy.training.checkpoints.files import ModelFiles, ResumePoint, RunId
from brainpy.training.checkpoints.format import SOURCES_KEY, Checkpoint, History, write_checkpoint
from brainpy.training.distributed import launch
from brainpy.training.learner import State
from brainpy.training.options import SgdOptions


@contextmanager
def _file_errors(path: Path, span: Span | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrainpyError(f"cannot write '{error.filename or path}': {error.strerror or error}", span) from None
    except BrainpyError as error:
        raise error.at(span) from None


@contextmanager
def locked(sgd: SgdOptions) -> Iterator[None]:
    """Keep other runs off this `modelPath`. The system drops the lock when its holder dies."""
    path, span = sgd.model_path, sgd.span("model_path")
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    if launch.is_first():
        with _file_errors(path, span):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                hint = "wait for it to end, or give this run another modelPath"
                raise BrainpyError(f"another run is training '{path}'", span, hint) from None
    try:
        launch.wait_for_all()
        yield
    finally:
        lock.release()


class CheckpointManager:
    """Writes in the background, one task after the other, and only in the first process."""

    def __init__(self, sgd: SgdOptions, network: Network, sources: dict[str, Any], saved: ResumePoint | None) -> None:
        self.files = ModelFiles(sgd.model_path)
        self._sgd, self._network, self._sources = sgd, network, sources
        self._sources_text = json.dumps(sources, separators=(",", ":"))
        last_run = max((run_id.run for run_id in self.files.owned().values()), default=0)
        self.run = saved.run_id.run if saved and saved.run_id else last_run + 1
        self._writes = launch.is_first()
        self._thread = ThreadPoolExecutor(1, "brainpy-checkpoints")
        self._task: Future[None] | None = None

    def submit(self, task: Callable[[], None]) -> None:
        """Wait for the task before, so that no more than one epoch's arrays are held for writing."""

        def guarded() -> None:
            with _file_errors(self.files.final, self._sgd.span("model_path")):
                task()

        self.wait()
        if self._writes:
            self._task = self._thread.submit(guarded)

    def wait(self) -> None:
        if self._task:
            task, self._task = self._task, None
            task.result()

    def poll(self) -> None:
        """Raise the error of a task that has failed."""
        if self._task and self._task.done():
            self.wait()

    def close(self) -> None:
        """Let the last task end, even on the way out of an error or Ctrl-C."""
        self._thread.shutdown()
        self.wait()

    def begin(self, saved: ResumePoint | None, config: str | None) -> None:
        """Take over the files. A fresh run supersedes an earlier one from here on, but leaves it its final model."""
        files = self.files

        def task() -> None:
            for leftover in files.temporaries():
                leftover.unlink()
            if not saved:
                self._write_checkpoint(State({}, {}, {}), History())
            for path, run_id in files.owned().items():
                if run_id.run != self.run and path not in (files.final, files.checkpoint(None)):
                    path.unlink()
            if saved and saved.run_id and saved.path == files.final:
                _copy(files.final, files.model(saved.epoch))
                if checkpoint := files.checkpoint_of(saved.run_id):
                    checkpoint.replace(files.checkpoint(saved.epoch))
            if config is not None:
                with replacing(files.config) as temporary:
                    temporary.write_text(config, encoding="utf-8")

        self.submit(task)
        self.wait()

    def _run_id(self, epoch: int, stopped_of: int = 0) -> RunId:
        return RunId(self.run, epoch, stopped_of, self.files.final.name)

    def _metadata(self, epoch: int, stopped_of: int = 0) -> dict[str, str]:
        return self._run_id(epoch, stopped_of).metadata() | {SOURCES_KEY: self._sources_text}

    def _write_checkpoint(self, state: State, history: History) -> None:
        checkpoint = Checkpoint(history, self._sgd.rule, state.learner, state.workers, self._sources)
        write_checkpoint(self.files.checkpoint(history.epoch), checkpoint, self._run_id(history.epoch))

    def save_initial(self, state: State) -> None:
        self.submit(lambda: save_model(self._network, self.files.model(0), state.parameters, self._metadata(0)))

    def save_epoch(self, state: State, history: History, first: Callable[[], None]) -> None:
        """Write an epoch's files. `first` is called before the epoch counts as finished."""
        history, epoch, adjust = copy.deepcopy(history), history.epoch, self._sgd.auto_adjust
        fallback = epoch - epoch % adjust.interval if adjust.after_epoch and adjust.load_best_model else epoch

        def task() -> None:
            first()
            self._write_checkpoint(state, history)
            save_model(self._network, self.files.model(epoch), state.parameters, self._metadata(epoch))
            older = range(max(0, epoch - adjust.interval - 1), epoch)
            for earlier in [0] if self._sgd.keep_check_point_files else older:
                if earlier != fallback:
                    self.files.remove(self.files.checkpoint(earlier))

        self.submit(task)

    def roll_back(self, state: State, history: History) -> None:
        """Forget the interval after `history.epoch`, and keep the rate to go on with."""
        history = copy.deepcopy(history)

        def task() -> None:
            for epoch in range(history.epoch + self._sgd.auto_adjust.interval, history.epoch, -1):
                self.files.remove(self.files.model(epoch))
                self.files.remove(self.files.checkpoint(epoch))
            if self.files.run_id(self.files.model(history.epoch)):
                self._write_checkpoint(state, history)

        self.submit(task)

    def copy_best(self, epochs: Mapping[str, int], kept: int) -> list[Path]:
        """Copy each node's best model to `modelPath_NODE`. That of the `kept` epoch will be the final one."""
        paths = {name: self.files.best(name) for name in epochs}
        for name, epoch in epochs.items():
            model = self.files.model(epoch)
            shown = self.files.final if epoch == kept == self._sgd.max_epochs else model  # `finish` renames it.
            log.info(f"Best epoch for criterion '{name}' is {epoch} and model {shown} copied to {paths[name]}")
            self.submit(partial(_copy, model, paths[name]))
        return list(paths.values())

    def finish(self, epoch: int, early: bool, resumable: bool = False) -> None:
        """Make an epoch's model the final one. If that is not simply the last epoch, the epoch's files stay too.

        A `resumable` run has a final model, but goes on if it is run again with settings that allow it.
        """
        files = self.files

        def task() -> None:
            if early:
                metadata = self._metadata(epoch, 0 if resumable else self._sgd.max_epochs)
                save_model(load_model(files.model(epoch)), files.final, None, metadata)
            else:
                files.model(epoch).replace(files.final)
            if not early and files.checkpoint(epoch).exists():
                files.checkpoint(epoch).replace(files.checkpoint(None))
            else:
                files.remove(files.checkpoint(None))

        self.submit(task)
        self.wait()


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)
