"""Moving all outputs of an unedited config into a run's folder."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from brainpy.actions.base import Action
from brainpy.actions.train import Train
from brainpy.errors import BrainpyError
from brainpy.files import STANDARD_OUTPUT, redirecting, replacing
from brainpy.runner.commands import Command
from brainpy.runner.plan import Plan
from brainpy.training.checkpoints.files import ModelFiles

MAX_PATHS_REVIEWED = 10_000
"""A list of images may name millions. Those past this number move only if they start like an output's name."""


class _Revised(Exception):
    """Validation has shown that a path was on the wrong side, so the config must be read again."""


class RunFolder:
    """Holds what a run writes, under the paths that the config names. Other paths move only if a command writes them.

    Some outputs are known only once their command has been checked, as those of a MEL script are. A later command's
    options may have named one by then, and validation starts again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.starting_models: list[Path] = []
        """The user's `modelPath.0` files that trainings start from."""
        self._commands: list[Command] = []
        self._originals: dict[Path, Path] = {}
        self._output_names: tuple[str, ...] = ()
        self._moved: dict[Path, bool] = {}
        self._revisions: set[tuple[Path, bool]] = set()
        """Each is made once, so that validation ends."""
        self._asking = False

    def attempt[Result](self, work: Callable[[], Result]) -> Result:
        """Call `work`, which makes a plan and gives it to `validate`, until all paths are settled."""
        with redirecting(self):
            while True:
                self._commands, self._asking = [], False
                try:
                    return work()
                except _Revised:
                    continue

    def validate(self, plan: Plan) -> None:
        self._commands = list(plan.commands)
        plan.validate()
        revised = self._copy_starting_models()
        self._asking = True
        for path, moved in list(self._moved.items()):
            written = self._is_written(path) or any(action.writes(path) for action in self._actions())
            # A command that has failed its check may not know its outputs, so a missing file does not move back.
            if written != moved and (written or os.path.exists(path)) and (path, written) not in self._revisions:
                self._revisions.add((path, written))
                self._moved[path], revised = written, True
        self._asking = False
        if revised:
            raise _Revised
        for path, span in (output for action in self._actions() for output in action.outputs.items()):
            if path != STANDARD_OUTPUT and not self.holds(path):
                plan.diagnostics.add(BrainpyError(f"a sweep cannot move '{path}' into the run's folder", span))

    def holds(self, path: Path) -> bool:
        return path.absolute().is_relative_to(self.folder)

    def output(self, path: Path) -> Path:
        if path == STANDARD_OUTPUT or path.is_char_device():
            return path
        if not self._moved.get(path):
            self._moved.pop(path, None)  # It has just been converted, but not to be read.
        if len(self._output_names) < MAX_PATHS_REVIEWED and path.name not in self._output_names:
            self._output_names += (path.name,)
        return self._inside(path)

    def input(self, path: Path) -> Path:
        if self._asking or path == STANDARD_OUTPUT:
            return path
        moved = self._moved.get(path) or (
            (path, False) not in self._revisions and path.name.startswith(self._output_names) and self._is_written(path)
        )
        if moved or len(self._moved) < MAX_PATHS_REVIEWED:
            self._moved.setdefault(path, moved)
        return self._inside(path) if moved else path

    def _inside(self, path: Path) -> Path:
        """Return the path's place in the folder. Each step out of the working folder becomes a folder `up`."""
        if self.holds(path):
            return path
        whole = os.path.abspath(Path(os.path.realpath(path.parent), path.name))
        try:
            parts = Path(os.path.relpath(whole)).parts
        except ValueError:  # It is on another drive.
            parts = Path(whole.replace(":", "")).parts
        inside = self.folder.joinpath(*("up" if part == ".." else part for part in parts))
        self._originals[inside] = path
        return inside

    def _actions(self) -> list[Action]:
        return [command.action for command in self._commands if hasattr(command, "action")]

    def _is_written(self, path: Path) -> bool:
        """Tell whether a command writes the path's place in the folder.

        Before its check, `write` claims every name that starts with its `outputPath`. That does not move a user's file.
        """
        asking, self._asking = self._asking, True  # An action may convert paths to answer.
        try:
            inside, exists = self._inside(path), os.path.exists(path)
            kept = path.name in self._output_names and inside.is_file()  # A resumed run may leave it as it is.
            return kept or any(
                Action.writes(action, inside) if exists and not action.trains else action.writes(inside)
                for action in self._actions()
            )
        finally:
            self._asking = asking

    def _copy_starting_models(self) -> bool:
        """Copy in each model that the user has put at a training's `modelPath.0`, and tell whether there was one."""
        copied = False
        for action in self._actions():
            if not (isinstance(action, Train) and action.options.make_mode and action.files.final in self._originals):
                continue
            original, copy = ModelFiles(self._originals[action.files.final]), action.files.model(0)
            first, made = original.model(0), any(each.writes(copy) for each in self._actions() if not each.trains)
            trained_by_cntk = original.final.is_file() and not original.run_id(original.final)
            if first.is_file() and not (original.run_id(first) or made or trained_by_cntk):
                self.starting_models.append(first.absolute())
                if not copy.exists():
                    with replacing(copy) as temporary:
                        shutil.copyfile(first, temporary)
                    copied = True
        return copied
