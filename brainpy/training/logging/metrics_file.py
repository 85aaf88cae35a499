"""The metrics file beside a model: one line of JSON for each finished epoch."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brainpy.files import read_text, replacing

if TYPE_CHECKING:
    from brainpy.metrics.totals import Totals

METRICS_SUFFIX = ".metrics.jsonl"

Record = dict[str, Any]


def epoch_record(epoch: int, rate: float, seconds: float, training: Totals, validation: Totals | None) -> Record:
    record = {"epoch": epoch, "rate": rate, "samples": training.count(), "seconds": round(seconds, 4)}
    parts = {"training": training, "validation": validation}
    return record | {
        part: {name: value if math.isfinite(value) else None for name, value in totals.values().items()}
        for part, totals in parts.items()
        if totals
    }


def is_metrics_file(path: Path) -> bool:
    """Tell whether a file starts as these records do. A kill may have cut it short, even to nothing."""
    opening = b'{"epoch": '
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return opening.startswith(file.read(len(opening)))


def read_records(path: Path) -> list[Record]:
    """Read the last record of each epoch. A line that a kill has cut short is left out."""
    records = {}
    for line in read_text(path).splitlines() if path.is_file() else ():
        try:
            record = json.loads(line)
            records[int(record["epoch"])] = record | {"rate": record["rate"], "training": dict(record["training"])}
        except KeyError, TypeError, ValueError:
            continue
    return [records[epoch] for epoch in sorted(records)]


def write_records(path: Path, records: Sequence[Record]) -> None:
    with replacing(path) as temporary:
        temporary.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")
