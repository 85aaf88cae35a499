"""A sweep's results: the ranking, the table as text and as CSV, and the picture of the curves."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from brainpy import log
from brainpy.errors import BrainpyError
from brainpy.files import replacing
from brainpy.sweeps.objective import Objective
from brainpy.sweeps.runs import Run
from brainpy.sweeps.space import Space, folded
from brainpy.training.logging.metrics_file import Record
from brainpy.visualize import curves, pictures

MAX_RUNS_DRAWN = 10
"""Matplotlib has so many colours."""
MAX_LABEL_LENGTH = 60
LEGEND_INCHES_PER_RUN = 0.22

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_STATUSES = ("finished", "pruned", "unfinished", "failed")

Cell = str | float | None


@dataclass
class SweepResults:
    """All runs in a sweep's folder, the best first. `print` shows the table."""

    runs: list[Run]
    keys: list[str]
    """Those that are swept, or in which the runs differ."""
    objective: Objective | None
    failures: str = ""
    """Why the sweep as a whole has failed, if it has."""

    @staticmethod
    def of(runs: list[Run], space: Space, objective: Objective | None) -> SweepResults:
        def rank(run: Run) -> tuple[int, float]:
            value = run.metrics.get(objective.column) if objective else None
            sign = -1 if objective and objective.higher_is_better else 1
            return _STATUSES.index(run.status), math.inf if value is None else sign * value

        keys = {each.key.lower(): each.key for each in space.swept}
        settings = [folded(run.settings) for run in runs]
        for key in dict.fromkeys(key for run in runs for key in run.settings):
            if len({each.get(key.lower()) for each in settings}) > 1:
                keys.setdefault(key.lower(), key)
        return SweepResults(sorted(runs, key=rank), list(keys.values()), objective)

    @property
    def best(self) -> Run | None:
        ranked = self.runs and self.objective and self.runs[0].metrics.get(self.objective.column) is not None
        return self.runs[0] if ranked else None

    def table(self) -> list[list[Cell]]:
        """Return the header, and a row for each run."""
        columns = list(dict.fromkeys(name for run in self.runs for name in run.metrics))
        rows: list[list[Cell]] = [["run", "status", *self.keys, *columns, "error"]]
        for run in self.runs:
            settings = folded(run.settings)
            values = [_unquoted(settings.get(key.lower(), "")) for key in self.keys]
            rows.append([run.name, run.status, *values, *map(run.metrics.get, columns), run.error])
        return rows

    def __str__(self) -> str:
        rows = [
            [f"{cell:.6g}" if isinstance(cell, float) else " ".join((cell or "").split()) for cell in row]
            for row in self.table()
        ]
        if not any(run.error for run in self.runs):
            rows = [row[:-1] for row in rows]
        widths = [max(map(len, cells)) for cells in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if self.best and self.objective:
            extreme = "highest" if self.objective.higher_is_better else "lowest"
            lines.append(f"\nThe best is {self.best.name}, with the {extreme} {self.objective.column}.")
        return "\n".join(lines)

    def write_csv(self, path: Path) -> None:
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
            csv.writer(file).writerows([_as_text(cell) for cell in row] for row in self.table())

    def draw(self, path: Path, training: str | None) -> bool:
        """Draw the curves of the best runs, and tell whether that could be done."""
        drawn: dict[str, list[Record]] = {}
        for run in self.runs:
            if len(drawn) < MAX_RUNS_DRAWN and (records := run.epochs(training)):
                drawn[label(run, self.keys)[:MAX_LABEL_LENGTH]] = records
        if not drawn:
            return False
        try:
            pictures.check_can_save(path)
        except BrainpyError as missing:
            log.info(f"The curves are not drawn: {missing.message}; {missing.hint}")
            return False
        figure = curves.draw(drawn)
        figure.set_figheight(figure.get_figheight() + LEGEND_INCHES_PER_RUN * len(drawn))
        pictures.save(figure, path)
        return True


def label(run: Run, keys: list[str]) -> str:
    settings = folded(run.settings)
    return " ".join([run.name, *(f"{key}={settings[key.lower()]}" for key in keys if key.lower() in settings)])


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r'"[^"]+"', text) else text


def _as_text(cell: Cell) -> Cell:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
