"""The runs of a sweep, as they are kept in its folder."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from brainpy.config.sources import without_comment
from brainpy.errors import BrainpyError, Span
from brainpy.files import check_writable, read_text, replacing
from brainpy.sweeps.space import Settings, Space, folded
from brainpy.training.logging.metrics_file import Record, read_records

RUN_FILE = "sweep-run.json"
CONSOLE_FILE = "console.log"
TABLE_FILE = "results.csv"
PICTURE_FILE = "curves.png"
HASHED_BYTES = 2**24
"""So much of each end of an input is compared, and its size, so that a resume does not read a whole corpus."""


@dataclass(eq=False)
class Run:
    """One combination of settings, and what came of it. While its process lives, only that saves it."""

    folder: Path
    settings: Settings
    files: list[str]
    """The arguments that name the config."""
    status: Literal["unfinished", "finished", "pruned", "failed"] = "unfinished"
    metrics: dict[str, float | None] = field(default_factory=dict)
    """By the column of the table, such as `Train.validation.errs`. None is a value that is not finite."""
    error: str = ""
    configs: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    """The digest of each file that it has read, by the path from its folder; likewise `configs`."""
    metrics_files: dict[str, str] = field(default_factory=dict)
    """By training command, from its folder."""

    @staticmethod
    def load(folder: Path) -> Run:
        try:
            return Run(folder, **json.loads(read_text(folder / RUN_FILE)))
        except (TypeError, ValueError) as error:
            raise BrainpyError(f"'{folder / RUN_FILE}' is damaged: {error}", hint="delete that run's folder") from None

    def reload(self) -> None:
        vars(self).update(vars(Run.load(self.folder)))

    def save(self) -> None:
        stored: dict[str, Any] = {key: value for key, value in asdict(self).items() if key != "folder"}
        with replacing(self.folder / RUN_FILE) as temporary:
            temporary.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_over(self) -> bool:
        return self.status in ("finished", "pruned")

    def epochs(self, command: str | None) -> list[Record]:
        """Read the records of a training command's epochs so far."""
        return read_records(self.folder / self.metrics_files[command]) if command in self.metrics_files else []


def digest(path: Path, is_config: bool = False) -> str:
    """Summarise a file's contents. A config's comments, blank lines and indentation do not count."""
    if not path.is_file():
        return ""
    if is_config:
        lines = (without_comment(line).strip() for line in read_text(path, errors="replace").splitlines())
        return hashlib.sha256("\n".join(filter(None, lines)).encode()).hexdigest()
    with path.open("rb") as file:
        hashed = hashlib.sha256(file.read(HASHED_BYTES))
        file.seek(max(file.tell(), (size := path.stat().st_size) - HASHED_BYTES))
        hashed.update(file.read())
    return f"{size}:{hashed.hexdigest()}"


class SweepFolder:
    """The runs in `sweepDir`. Constructing it changes nothing, and refuses results that came from other files."""

    def __init__(self, space: Space) -> None:
        self.shown, self._span = space.options.sweep_dir, space.options.span("sweep_dir")
        self.path, self._files = Path(os.path.realpath(self.shown)), space.files
        check_writable(self.shown / TABLE_FILE, self._span)
        self.runs: list[Run] = []
        self._read()

    def _read(self) -> None:
        found = [Run.load(path.parent) for path in sorted(self.path.glob(f"*/{RUN_FILE}"))]
        for name in () if found else (TABLE_FILE, PICTURE_FILE):
            if os.path.lexists(self.path / name):
                message = f"the sweep would replace '{self.shown / name}', which belongs to no run there"
                raise BrainpyError(message, self._span, "choose another sweepDir")
        current, self.runs = cache(digest), []
        for run in found:
            changed = [
                path
                for digests, is_config in ((run.configs, True), (run.inputs, False))
                for name, before in digests.items()
                if current(path := Path(os.path.normpath(run.folder / name)), is_config) != before
            ]
            if changed and run.is_over:
                raise _mixed(f"'{changed[0]}' has changed since '{self.shown / run.name}' ran", self._span)
            if not changed:  # Otherwise it cannot go on, and a new run takes its place.
                self.runs.append(run)

    def keep_runs_of(self, configs: list[Path]) -> None:
        """Refuse results that came from other config files than these, and leave out such runs without results."""
        for run in [run for run in self.runs if run.configs]:
            if [os.path.realpath(run.folder / name) for name in run.configs] != list(map(os.path.realpath, configs)):
                if run.is_over:
                    raise _mixed(f"'{self.shown / run.name}' ran another config: {' '.join(run.files)}", self._span)
                self.runs.remove(run)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".sweep.lock").acquire(blocking=False)
        except Timeout:
            raise BrainpyError(f"another sweep is running in '{self.shown}'", self._span) from None
        with held:
            self._read()  # One may have just ended.
            yield

    def find(self, settings: Settings) -> Run | None:
        wanted = folded(settings)
        return next((run for run in self.runs if folded(run.settings) == wanted), None)

    def add(self, settings: Settings) -> Run:
        number = len(self.runs) + 1
        while os.path.lexists(folder := self.path / f"run-{number:03}"):
            number += 1
        self.runs.append(run := Run(folder, settings, self._files))
        run.save()
        return run


def _mixed(message: str, span: Span | None) -> BrainpyError:
    return BrainpyError(message, span, "old and new results are not mixed: undo the change, or choose another sweepDir")
