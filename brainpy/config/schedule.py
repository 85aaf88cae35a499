"""Settings that have one value for each epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True)
class Schedule[T]:
    """The values listed, of which the last holds for all later epochs."""

    values: tuple[T, ...]

    @staticmethod
    def of[Value](*values: Value) -> Schedule[Value]:
        return Schedule(values)

    def __getitem__(self, epoch: int) -> T:
        """Return the value for an epoch, counted from 0."""
        return self.values[min(epoch, len(self.values) - 1)]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[T]:
        return iter(self.values)

    def __str__(self) -> str:
        runs = ((value, len(list(run))) for value, run in groupby(self.values))
        return ":".join(f"{value}*{count}" if count > 1 else str(value) for value, count in runs)
