"""Several deserializers, joined by sequence id. The first decides order and chunks."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from brainpy import log
from brainpy.config import Block, Options, option, options
from brainpy.data.minibatch import Minibatch
from brainpy.data.ragged import offsets_of
from brainpy.data.source import DataSource, SequenceIndex, SourceDefaults, StreamSpec
from brainpy.errors import BrainpyError, Span


@options("reader with several deserializers")
class JoinOptions(Options):
    max_unmatched: float = option(
        0.1,
        minimum=0,
        maximum=1,
        extension=True,
        help="The share of a file's sequences that training and evaluation may leave out for lack of a partner.",
    )


class JoinedSource(DataSource):
    def __init__(self, sources: Sequence[DataSource], block: Block) -> None:
        self.defaults = SourceDefaults(
            byte_window=any(source.defaults.byte_window for source in sources),
            bounded_window=sources[0].defaults.bounded_window,
            randomize_auto=sources[0].defaults.randomize_auto,
        )
        self._max_unmatched = block.read(JoinOptions).max_unmatched
        self.files = tuple(path for source in sources for path in source.files)
        self._sources = sources
        self._span = block.span
        self._offered: list[dict[str, StreamSpec]] = []
        self._read: list[tuple[DataSource, np.ndarray]] = []
        """The sources being read, each with its numbers for the joined sequences."""
        self._spreads: list[int] = []
        """For each of them, the most chunks that one chunk of the first source draws on."""
        defining = [source.defining_stream for source in sources if source.defining_stream]
        if len(defining) > 1:
            raise BrainpyError(f"only one stream can have definesMBSize, not {' and '.join(defining)}", block.span)
        self.defining_stream = next(iter(defining), None)

    def streams(self) -> dict[str, StreamSpec]:
        streams: dict[str, StreamSpec] = {}
        self._offered = [source.streams() for source in self._sources]
        for offered in self._offered:
            for name, stream in offered.items():
                if streams.setdefault(name, stream) is not stream:
                    raise BrainpyError(f"two deserializers have a stream for '{name}'", stream.span)
        return streams

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        wanted = [[name for name in offered if name in names] for offered in self._offered]
        indexes = [_whole_index(source.scan(some, only_these)) for source, some in zip(self._sources, wanted)]
        primary = indexes[0]
        numbers = [np.arange(len(primary.keys))]
        numbers += [self._look_up(primary.keys, index, source) for index, source in zip(indexes[1:], self._sources[1:])]
        kept = np.flatnonzero(np.min(numbers, axis=0) >= 0)
        numbers = [at[kept] for at in numbers]
        self._check_unmatched(indexes, numbers, 1 if only_these else self._max_unmatched)

        lengths = [index.lengths[at] for index, at in zip(indexes, numbers)]
        defining = [each for source, each in zip(self._sources, lengths) if source.defining_stream]
        counts = {name: all_[at] for index, at in zip(indexes, numbers) for name, all_ in index.counts.items()}
        chunks = [np.searchsorted(index.chunk_starts, at, "right") for index, at in zip(indexes, numbers)]

        self._read = list(zip(self._sources, numbers))
        self.paged = any(source.paged for source in self._sources)
        self._spreads = [self._spread(chunks[0], at) if s.paged else 0 for s, at in zip(self._sources, chunks)]
        starts = np.flatnonzero(np.diff(chunks[0], prepend=0))
        yield SequenceIndex(
            primary.keys[kept],
            np.max(defining or lengths, axis=0),
            counts,
            starts,
            lambda i: primary.locate(int(kept[i])),
        )

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        parts = [source.take(at[sequences], sweep) for source, at in self._read]
        return Minibatch({name: stream for part in parts for name, stream in part.streams.items()}, parts[0].keys)

    def size(self) -> int:
        return sum(source.size() for source in self._sources)

    def fetched_size(self) -> int:
        return sum(source.fetched_size() for source in self._sources)

    def expect(self, sequence: int, held_chunks: int) -> None:
        for (source, at), spread in zip(self._read, self._spreads):
            source.expect(int(at[sequence]), held_chunks * spread)

    def fingerprint(self) -> dict[str, str]:
        return {name: fact for source in self._sources for name, fact in source.fingerprint().items()}

    def validate(self) -> None:
        for source in self._sources:
            source.validate()

    @staticmethod
    def _spread(primary_chunks: np.ndarray, chunks: np.ndarray) -> int:
        return int(np.bincount(np.unique(primary_chunks << 32 | chunks) >> 32).max())

    @staticmethod
    def _look_up(keys: np.ndarray, index: SequenceIndex, source: DataSource) -> np.ndarray:
        """Return the number of the source's sequence with each key, or -1."""
        order = np.argsort(index.keys, kind="stable")
        ascending = index.keys[order]
        if len(repeated := np.flatnonzero(ascending[1:] == ascending[:-1])):
            message = f"sequence id {ascending[repeated[0]]} occurs twice in '{source.files[0]}'"
            raise BrainpyError(message, index.locate(order[repeated[0] + 1]), "files are joined by their ids")
        places = np.minimum(np.searchsorted(ascending, keys), len(order) - 1)
        return np.where(ascending[places] == keys, order[places], -1)

    def _check_unmatched(self, indexes: Sequence[SequenceIndex], numbers: Sequence[np.ndarray], limit: float) -> None:
        """Warn of sequences without a partner, or fail if they are more than the share `limit` of their file."""
        files = [source.files[0] for source in self._sources]
        if not len(numbers[0]):
            firsts = ", ".join(f"'{file}' starts with {index.keys[0]}" for file, index in zip(files, indexes))
            raise BrainpyError("the deserializers have no sequence id in common", self._span, firsts)
        by_position = next((source.files[0] for source in self._sources if not source.has_ids), None)
        for file, index, matched in zip(files, indexes, numbers):
            unmatched = np.delete(np.arange(len(index.keys)), matched)
            if not len(unmatched):
                continue
            message = (
                f"{len(unmatched)} of the {len(index.keys)} sequences in '{file}' have no partner "
                f"in another deserializer (the first is {index.keys[unmatched[0]]})"
            )
            if by_position:
                hint = (
                    f"'{by_position}' has no sequence ids, so its lines count from 0, and one that is missing "
                    "puts all later ones out of step; supply the missing lines, or give every file ids"
                )
                raise BrainpyError(message, index.locate(int(unmatched[0])), hint)
            if len(unmatched) > limit * len(index.keys):
                hint = "files are joined by their ids; to leave these out, set maxUnmatched = 1 in the reader"
                raise BrainpyError(message, index.locate(int(unmatched[0])), hint)
            log.warn(f"{message}, and are left out")


def _whole_index(pieces: Iterator[SequenceIndex]) -> SequenceIndex:
    parts = list(pieces)
    bounds = offsets_of(np.array([len(part.keys) for part in parts]))
    locators = [part.locate for part in parts]

    def locate(sequence: int) -> Span | None:
        part = int(np.searchsorted(bounds, sequence, "right")) - 1
        return locators[part](sequence - bounds[part])

    return SequenceIndex(
        np.concatenate([part.keys for part in parts]),
        np.concatenate([part.lengths for part in parts]),
        {name: np.concatenate([part.counts[name] for part in parts]) for name in parts[0].counts},
        np.concatenate([part.chunk_starts + start for part, start in zip(parts, bounds)]),
        locate,
    )
