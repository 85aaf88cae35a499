"""The files around a `modelPath`: which of them are its runs', and which one training goes on from.

A name proves nothing: `m.2` may be the second epoch of `m`, the result of `modelPath = m.2`, or data. A file belongs
to a `modelPath` only if the `RunId` inside it says so, and no other file is ever replaced or deleted.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from brainpy import log
from brainpy.config.resolved import is_resolved_config
from brainpy.errors import NEAR_MISS, BrainpyError, Note, Span, nearest
from brainpy.files import same_file, unfinished_files
from brainpy.formats import load_model, read_metadata
from brainpy.training.logging.metrics_file import METRICS_SUFFIX, is_metrics_file

RUN_ID_KEY = "training"
CONFIG_SUFFIX = ".config"
MAX_FILES_LISTED = 6


@dataclass(frozen=True)
class RunId:
    """What a model or checkpoint says of its origin. Files are matched by this, not by their times."""

    run: int
    """Each fresh start on a `modelPath` takes a higher number than all its files have."""
    epoch: int
    stopped_of: int = 0
    """For the final model of a run that decided to end early, what `maxEpochs` was."""
    model: str = field(default="", compare=False)
    """The last part of the run's `modelPath`. Release 0.1 did not store it."""

    def metadata(self) -> dict[str, str]:
        return {RUN_ID_KEY: json.dumps(asdict(self))}

    @staticmethod
    def of(path: Path) -> RunId | None:
        """Read a file's id. A file that is missing, or that training did not write, has none."""
        try:
            found = json.loads(read_metadata(path)[RUN_ID_KEY] if path.is_file() else "")
            return RunId(int(found["run"]), int(found["epoch"]), int(found["stopped_of"]), str(found.get("model", "")))
        except BrainpyError, KeyError, TypeError, ValueError:
            return None


@dataclass(frozen=True)
class ResumePoint:
    """A model to go on from."""

    path: Path
    epoch: int
    run_id: RunId | None
    """None for one that the user or CNTK put there."""
    finished: bool = False


class ModelFiles:
    def __init__(self, final: Path) -> None:
        self.final = final
        self.metrics = self.beside(METRICS_SUFFIX)
        self.config = self.beside(CONFIG_SUFFIX)
        self._pattern = re.compile(re.escape(final.name) + r"(?:\.(0|[1-9][0-9]*))?(\.ckp)?")

    def beside(self, suffix: str) -> Path:
        return self.final.parent / (self.final.name + suffix)

    def model(self, epoch: int) -> Path:
        return self.beside(f".{epoch}")

    def checkpoint(self, epoch: int | None) -> Path:
        """Name the checkpoint of an epoch's model, or of the final one."""
        return self.beside(".ckp" if epoch is None else f".{epoch}.ckp")

    def best(self, node_name: str) -> Path:
        return self.beside("_" + node_name.replace("/", "_"))

    def may_write(self, path: Path, max_epochs: int) -> bool:
        """Tell whether `path` is the name of a model, a checkpoint or a record of a run of so many epochs."""
        match = self._pattern.fullmatch(path.name)
        named = (match and int(match[1] or 0) <= max_epochs) or path.name in (self.metrics.name, self.config.name)
        return (bool(named) and same_file(path.parent, self.final.parent)) or same_file(path, self.final)

    def numbered(self) -> dict[Path, int | None]:
        """List the files that are named like a model or checkpoint, with the epoch in each name."""
        matches = {path: self._pattern.fullmatch(path.name) for path in self.final.parent.glob("*")}
        return {path: int(match[1]) if match[1] else None for path, match in matches.items() if match}

    def run_id(self, path: Path) -> RunId | None:
        """Return the id of a model or checkpoint that belongs to this `modelPath`, and None for any other file."""
        found, match = RunId.of(path), self._pattern.fullmatch(path.name)
        misnumbered = found and match and match[1] and int(match[1]) != found.epoch
        return None if misnumbered or self._other_model_path(path, found) else found

    def owned(self) -> dict[Path, RunId]:
        return {path: found for path in self.numbered() if (found := self.run_id(path))}

    def remove(self, path: Path) -> None:
        """Delete a model or checkpoint, if it belongs to this `modelPath`."""
        if self.run_id(path):
            path.unlink()

    def owns_config(self) -> bool:
        return self.config.is_file() and is_resolved_config(self.config.read_text("utf-8", "replace"))

    def temporaries(self) -> Iterator[Path]:
        """List what was being written when a run on this `modelPath` was killed."""
        for path, meant in unfinished_files(self.final.parent):
            if self.may_write(meant, sys.maxsize) and not self._other_model_path(meant, None):
                yield path

    def newest(self, max_epochs: int) -> ResumePoint | None:
        """Find the furthest model of the latest run, or a newer one that was put there; None to start afresh."""
        owned = self.owned()
        models = {
            path: number for path, number in self.numbered().items() if path in (self.final, self.model(number or 0))
        }
        since = max((_written(path) for path, found in owned.items() if path in models or not found.epoch), default=0)
        placed = {
            max_epochs if number is None else number: path
            for path, number in models.items()
            if path not in owned and (number or 0) < max_epochs and path.is_file() and _written(path) > since
        }
        for epoch, path in sorted(placed.items(), reverse=True):
            in_order = epoch - 1 not in placed or _written(path) >= _written(placed[epoch - 1])
            # CNTK's epoch files have no id. A model that has one is from elsewhere, and counts only as `P.0`.
            if in_order and (epoch == 0 or not RunId.of(path)) and not self._why_no_start(path):
                return ResumePoint(path, epoch, None, finished=path == self.final)
        run = max((found.run for found in owned.values()), default=0)
        latest = {path: found for path, found in owned.items() if path in models and found.run == run}
        if (final := latest.get(self.final)) and max(final.epoch, final.stopped_of) >= max_epochs:
            return ResumePoint(self.final, final.epoch, final, finished=True)
        trained = [
            ResumePoint(path, found.epoch, found) for path, found in latest.items() if 0 < found.epoch <= max_epochs
        ]
        return max(trained, key=lambda start: (start.epoch, start.path != self.final), default=None)

    def checkpoint_of(self, run_id: RunId) -> Path | None:
        """Find the checkpoint that was written with the model that has this id."""
        wanted = RunId(run_id.run, run_id.epoch)
        return next((path for path in map(self.checkpoint, (run_id.epoch, None)) if self.run_id(path) == wanted), None)

    def claim(
        self, start: ResumePoint | None, max_epochs: int, copies: Iterable[Path], span: Span | None
    ) -> list[Path]:
        """List the files that training from `start` will replace or delete. Raise an error if any is not its own."""
        first = 0 if start is None else start.epoch + (start.path != self.final)
        supersedes = start is None or start.run_id is None
        numbered = self.numbered()
        written = [path for path, number in numbered.items() if number is None or first <= number <= max_epochs]
        written += filter(os.path.lexists, [*copies, self.metrics])
        if notes := [Note(f"'{path}' {why}") for path in sorted(written) if (why := self._why_not_replaced(path))]:
            raise BrainpyError(
                f"training '{self.final}' would replace {'a file' if len(notes) == 1 else f'{len(notes)} files'} "
                "that it did not write",
                span,
                f"choose another modelPath, or move what is in the way; a model to start from is '{self.model(0)}'",
                notes[:MAX_FILES_LISTED],
            )
        return written + (list(self.owned()) if supersedes else [])

    def is_superseded(self) -> bool:
        """Tell whether the final model is left from an earlier run than the latest, which is unfinished."""
        owned = self.owned() if self.final.is_file() else {}
        if final := owned.get(self.final):
            return any(found.run > final.run for found in owned.values())
        return any(_written(path) > _written(self.final) for path in owned)

    def has_epoch(self, epoch: int) -> bool:
        """Tell whether an epoch's model exists, and is not a neighbouring `modelPath` of that name."""
        path = self.model(epoch)
        return path.is_file() and not self._other_model_path(path, RunId.of(path))

    def check_current(self, span: Span | None) -> None:
        """Refuse to read the final model if it is missing, or if a newer run has set out to replace it."""
        path = self.final
        if not os.path.lexists(path):
            raise BrainpyError(f"the model '{path}' does not exist", span, self._missing_model_hint())
        if self.is_superseded():
            raise BrainpyError(
                f"the model '{path}' is left from an earlier run; the latest one is not finished",
                span,
                "run its training command again to finish it; to use the earlier model, copy it to another name",
            )
        final = self.run_id(path)
        if final and not final.stopped_of and (last := max(each.epoch for each in self.owned().values())) > final.epoch:
            log.warn(f"'{path}' is the model of epoch {final.epoch}; training has since reached epoch {last}", span)

    def _missing_model_hint(self) -> str:
        folder = self.final.parent
        if unfinished := self.newest(sys.maxsize):
            return f"its training is not finished: run that again to resume it, or name '{unfinished.path}'"
        if folder.is_dir() and (close := nearest(self.final.name, os.listdir(folder), NEAR_MISS)):
            return f"did you mean '{folder / close}'?"
        return (
            "put its training command first, as in command=Train:Test; "
            "a relative path starts from the current directory"
        )

    def _other_model_path(self, path: Path, found: RunId | None) -> Path | None:
        """Return the neighbouring `modelPath` whose file this is, as `m.2` or `m_ce` may be beside `m`."""
        if found and found.model:  # With any other name, it is of a run that was renamed or copied as a whole.
            other = ModelFiles(path.parent / found.model)
            return other.final if found.model != self.final.name and other._pattern.fullmatch(path.name) else None
        model = path.parent / path.name.removesuffix(".ckp")
        if model != self.final:
            return model if _has_been_trained(model) else None
        is_epoch = found and model.suffix == f".{found.epoch}" and not _has_been_trained(model)
        return model.with_suffix("") if is_epoch and _has_been_trained(model.with_suffix("")) else None

    def _why_no_start(self, path: Path) -> str | None:
        if other := self._other_model_path(path, RunId.of(path)):
            return f"belongs to modelPath = {other}"
        try:
            load_model(path)
        except BrainpyError as error:
            return f"is no model to train: {error.message}"
        return None

    def _why_not_replaced(self, path: Path) -> str | None:
        if self.run_id(path) or (path == self.metrics and is_metrics_file(path)):
            return None
        if path == self.final:  # The user has named it as the model to make, so any earlier model may go.
            return self._why_no_start(path)
        other = self._other_model_path(path, RunId.of(path))
        return f"belongs to modelPath = {other}" if other else "is in the way"


def _has_been_trained(model: Path) -> bool:
    """Tell by the files beside it whether a name has been a `modelPath`, of brainpy's or of CNTK's."""
    return any(os.path.exists(f"{model}{suffix}") for suffix in (".0", CONFIG_SUFFIX, METRICS_SUFFIX))


def _written(path: Path) -> int:
    return path.stat().st_mtime_ns
