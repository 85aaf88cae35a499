"""What every file format offers to the ordering and minibatch code."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from brainpy.config import Block, Options
from brainpy.data.holdout import HoldoutOptions
from brainpy.data.minibatch import Minibatch
from brainpy.data.preprocessing import Predictor, Preprocessing
from brainpy.errors import BrainpyError, Span
from brainpy.files import note_input

MAX_DIM = 2**31 - 1
"""Sparse indices are 32-bit."""
DEFAULT_CHUNK_SIZE = 32 << 20
"""CNTK's `chunkSizeInBytes`."""
MAX_KEPT_FILE_BYTES = 128 << 20
"""A file of up to this many bytes is parsed once and kept, whatever the randomization window."""


class ClassCounts(NamedTuple):
    """The words and classes that a class-based softmax scores, or that a reader's labels for it can name."""

    words: int
    classes: int
    span: Span | None


@dataclass(frozen=True, slots=True)
class StreamSpec:
    """A stream as the config or the file declares it."""

    dim: int
    sparse: bool
    origin: str
    """Which part of the file it is, such as `|S0`."""
    span: Span | None
    dim_span: Span | None = None
    class_counts: ClassCounts | None = None


@dataclass(frozen=True, slots=True)
class SourceDefaults:
    """How a format is shuffled and packed where the reader's common keys do not say."""

    sample_window: int | None = None
    """The randomization window in samples. If None, it is 4 GiB of chunks, or all the data with `deserializers`."""
    byte_window: bool = False
    """Whether the window is 4 GiB of chunks even with `deserializers`."""
    bounded_window: bool = False
    """Whether the window counts samples, may be given as `randomize`, and is by default all the data up to 4 GiB."""
    randomize_auto: bool = False
    """Whether `randomize` may be `Auto` or a number, as in CNTK's older readers."""
    drop_short: bool = False
    """Whether training and evaluation drop a short last minibatch."""


@dataclass(slots=True)
class SequenceIndex:
    """What is known of some consecutive sequences of a file without holding their values."""

    keys: np.ndarray
    """`[sequences]`: their ids."""
    lengths: np.ndarray
    """`[sequences]`: what each counts for in minibatches and epochs."""
    counts: dict[str, np.ndarray]
    """For each stream being read, `[sequences]`: how many samples each has."""
    chunk_starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    """Which of these sequences open a chunk; by default only the first."""
    locate: Callable[[int], Span | None] = lambda sequence: None

    @staticmethod
    def of_samples(keys: np.ndarray, names: Collection[str]) -> SequenceIndex:
        """Index sequences that all have one sample."""
        ones = np.ones(len(keys), np.uint8)
        return SequenceIndex(keys, ones, dict.fromkeys(names, ones))


class DataSource(ABC):
    """A data file, or several joined, whose sequences are numbered from 0 in file order.

    It is made from its config block, the precision, and a seed for whatever is random in it. That touches no file.
    """

    defaults = SourceDefaults()
    files: tuple[Path, ...]
    """Everything that the config names for it to read; the data file first."""
    defining_stream: str | None = None
    """The one with `definesMBSize`."""
    paged = False
    """Whether chunks are read as they are needed. Known after `scan`."""
    has_ids = False
    """Whether the file gives its sequences ids. If not, their keys are their positions. Known after `scan`."""
    views = 1
    """How many consecutive sequences show the same example, and so are held out together."""
    is_training: Callable[[np.ndarray], np.ndarray] | None = None
    """Tells which of some sequence numbers are trained on. None unless this is the source of a training `reader`."""
    holdout = HoldoutOptions()
    """The validation share that divides the sequences, which is 0 where all are read alike."""

    @abstractmethod
    def streams(self) -> dict[str, StreamSpec]:
        """Describe the streams, by the name of the input that each feeds. It precedes `scan`, and may open files."""

    @abstractmethod
    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        """Index the file, and from now on read the named streams. With `only_these`, others may be missing."""

    @abstractmethod
    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        """Fetch sequences by number. `sweep` seeds whatever is random about them."""

    def size(self) -> int:
        """Estimate how many bytes all its sequences take in memory."""
        return self.files[0].stat().st_size

    def fetched_size(self) -> int:
        """Estimate the same for them as `take` gives them."""
        return self.size()

    def expect(self, sequence: int, held_chunks: int) -> None:  # noqa: B027 (sources held in memory need no notice)
        """Take notice that the chunk of `sequence` is needed next, beside `held_chunks` others."""

    def held_out(self, count: int) -> np.ndarray:
        """Tell which of the `count` sequences that `scan` has found are in the validation share."""
        return self.holdout.holds_out(np.arange(count) // self.views)

    def fingerprint(self) -> dict[str, str]:
        """Describe what it has read besides its `files`, by content."""
        return {}

    def validate(self) -> None:  # noqa: B027 (most sources check everything in `scan`)
        """Read whatever `scan` did not."""


class FittedSource(DataSource):
    """A source whose streams depend on something that is fitted on the training data, such as a vocabulary."""

    reader_type: ClassVar[str]
    predictor: ClassVar[type[Predictor]]

    @abstractmethod
    def fit(self, loaded: Preprocessing | None) -> Preprocessing:
        """Fit on the sequences that `is_training` selects. If that is None, refuse whatever needs data.

        `loaded` is from a model that the network builds on: its streams must keep their meaning.
        """

    @abstractmethod
    def use(self, preprocessing: Preprocessing) -> None:
        """Read as the model does from now on, and refuse settings that contradict it. This precedes `streams`."""


class Chunk(Protocol):
    """Sequences in memory, such as a `Minibatch`."""

    def select(self, sequences: np.ndarray) -> Minibatch: ...


class ChunkedSource(DataSource):
    """A file that is kept whole if it is small, and otherwise read by chunks, of which the latest used are held."""

    def __init__(self, path: Path, span: Span | None, keep_in_memory: bool) -> None:
        self.files = (path,)
        self.path = path
        self.span = span
        self.chunk_bounds = np.zeros(1, np.int64)
        """The number of each chunk's first sequence, then the number of sequences. Set by `scan`."""
        self.whole: Chunk | None = None
        """Set by `scan` unless the file is paged."""
        self._keep_in_memory = keep_in_memory
        self._held: dict[int, Future[Chunk]] = {}
        self._capacity = 2
        self._read_ahead = -1
        self._lock = threading.Lock()
        self._loader = ThreadPoolExecutor(1, "brainpy-chunks")

    @abstractmethod
    def load(self, chunk: int) -> Chunk:
        """Read and check one chunk."""

    def start_scan(self) -> None:
        with reading(self.path, self.span):
            self.paged = not self._keep_in_memory and self.size() > MAX_KEPT_FILE_BYTES
        self.whole = None
        self._held.clear()

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        if self.whole is not None:
            return self.whole.select(sequences)
        chunks = np.searchsorted(self.chunk_bounds, sequences, "right") - 1
        # A stable sort of small integers is a radix sort.
        order = np.argsort(chunks.astype(np.min_scalar_type(len(self.chunk_bounds))), kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1)
        # Held chunks go first, so that loading the others cannot push them out before they are used.
        groups.sort(key=lambda group: chunks[group[0]] not in self._held)
        tables = []
        for group in groups:
            chunk = int(chunks[group[0]])
            tables.append(self._fetch(chunk).result().select(sequences[group] - self.chunk_bounds[chunk]))
        if len(tables) == 1:
            return tables[0]
        places = np.empty_like(order)
        places[np.concatenate(groups)] = np.arange(len(order))
        return Minibatch.concatenate(tables).select(places)

    def expect(self, sequence: int, held_chunks: int) -> None:
        if self.paged:
            # One more for the chunk read ahead, and one for a minibatch that began in the window before.
            self._capacity = held_chunks + 2
            chunk = int(np.searchsorted(self.chunk_bounds, sequence, "right")) - 1
            if self._read_ahead in self._held:
                self._fetch(self._read_ahead)  # It has not been used yet, and must not pass for the stalest.
            self._fetch(chunk)
            self._read_ahead = chunk

    def validate(self) -> None:
        if self.paged:
            for chunk in range(len(self.chunk_bounds) - 1):
                self.load(chunk)

    def changed(self) -> BrainpyError:
        return BrainpyError(f"'{self.path}' changed while it was being read", self.span)

    def _fetch(self, chunk: int) -> Future[Chunk]:
        with self._lock:
            future = self._held.pop(chunk, None)
            while len(self._held) >= self._capacity:
                del self._held[next(iter(self._held))]
            self._held[chunk] = future or self._loader.submit(self.load, chunk)
            return self._held[chunk]


@contextmanager
def reading(path: Path, span: Span | None, *, allow_pipe: bool = False) -> Iterator[BufferedReader]:
    """Open a data file, keep outputs off it, and report failures at `span`, where the user named it."""
    if "\0" in str(path):
        raise BrainpyError("a path cannot have a zero byte", span)
    note_input(path, span)
    try:
        if not (allow_pipe or path.is_file()) and path.exists() and not path.is_dir():
            raise BrainpyError(f"cannot read '{path}': data is read more than once, so it must be a plain file", span)
        with path.open("rb") as file:
            yield file
    except OSError as error:
        lost = isinstance(error, FileNotFoundError) and not path.is_absolute()
        hint = "a relative path starts from the current directory, not from the config's folder" if lost else None
        raise BrainpyError(f"cannot read '{path}': {error.strerror or error}", span, hint) from None


def input_blocks(
    parent: Block, records: Collection[type[Options]] = (), marks: Collection[str] = ()
) -> dict[str, Block]:
    """Return the blocks in `parent`, each of which describes the stream for the input of its name.

    A block that `parent` inherits counts too if it has one of the keys `marks`, and only keys that `records` declare.
    """
    names = {key.lower(): key for key in parent.local_keys() if parent.peek(key.lower()).is_block}
    known = {each.key.lower() for record in records for each in record.declared()}
    seen = set(parent.contents.values)
    for outer in parent.enclosing():
        for folded, value in outer.contents.values.items():
            # Judged by its text, since opening a block that is a network or a command would misread it.
            text = "\n".join(part.string for part in value.parts) if value.is_block and folded not in seen else ""
            keys = set(re.findall(r"(\w+)\s*=", re.sub(r'"[^"]*"|(?<!\S)#.*', "", text.lower())))
            if keys <= known and any(mark.lower() in keys for mark in marks):
                names[folded] = value.key
            seen.add(folded)
    if not names:
        raise BrainpyError(f"'{parent.name}' needs a block for each input of the network", parent.span)
    return {key: parent.block(key) for key in names.values()}


def alphabetical_blocks(reader: Block) -> list[Block]:
    """Return a reader's input blocks in the order in which CNTK's older readers go through them."""
    return sorted(input_blocks(reader).values(), key=lambda block: block.name.lower())


def check_dim(dim: int, span: Span | None) -> None:
    if dim > MAX_DIM:
        raise BrainpyError(f"a sample can have at most {MAX_DIM} elements, not {dim}", span)
