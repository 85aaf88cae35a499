"""The languages that describe networks, and what their builders need from the run around them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from brainpy.errors import BrainpyError, Span
from brainpy.graph.node import Network, Shape

MAX_NODES = 100_000
"""Of one script."""
SEEDS_PER_RUN = 1_000_003
"""How far apart the counters of two top-level seeds start, so that no two parameters share their numbers."""


@dataclass
class Seeds:
    """The counter that gives each random parameter its seed. It runs on across the commands of a process."""

    seed: int | None = None
    """The top-level `seed`; without one the numbers are CNTK's."""
    constant: bool = False
    """`forceConstantRandomSeed`: every parameter gets the first seed."""
    drawn: int = 0
    drawn_by_ndl: int = 0
    """NDL and MEL count apart from BrainScript."""

    def draw(self) -> int:
        self.drawn += 1
        return self.vary(1 if self.constant else self.drawn)

    def vary(self, fixed: int) -> int:
        """Shift one of CNTK's seeds by the top-level `seed`."""
        return fixed if self.seed is None else (fixed + (self.seed + 1) * SEEDS_PER_RUN) % 2**63

    def copy(self) -> Seeds:
        return replace(self)


@dataclass(frozen=True)
class BuildSettings:
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float32))
    device_id: int = -1
    trace_level: int = 0
    include_folders: tuple[Path, ...] = ()
    """Where `include` looks after the working folder and the including files' folders."""
    load: Callable[[Path, Span | None], Network] | None = None
    """Reads a model for `BS.Network.Load`; by default `formats.load_model`."""
    stream_shapes: Callable[[], Mapping[str, Sequence[int]]] | None = None
    """Gives the shapes of the reader's streams, by name, if the command has a reader."""

    def input_shape(self, name: str) -> Shape:
        """Return the shape of an input that leaves its size to the reader."""
        if self.stream_shapes is None:
            raise BrainpyError(f"there is no reader to give the input '{name}' its size", hint="state the size")
        if name not in (shapes := self.stream_shapes()):
            message = f"the reader has no stream '{name}' to give this input its size; it has {', '.join(shapes)}"
            raise BrainpyError(message, hint="name the input as its stream, or state its size")
        return tuple(shapes[name])
