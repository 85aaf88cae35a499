"""Streams of features and labels, joined into utterances and read by chunks."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from brainpy import log
from brainpy.data.minibatch import Minibatch
from brainpy.data.ragged import Stream, chunk_numbers, context_rows, offsets_of, positions
from brainpy.data.readers.numbers import MAX_DIGITS
from brainpy.data.readers.speech.streams import Features, Labels, Utterance
from brainpy.data.source import ChunkedSource, SequenceIndex, SourceDefaults, StreamSpec
from brainpy.errors import BrainpyError, Note, Span

CHUNK_FRAMES = 90_000
"""As in CNTK, a chunk closes once it has more frames than this: a quarter of an hour."""
MAX_UTTERANCES_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class JoinRules:
    """How streams are matched, and what becomes of an utterance that they do not match in."""

    by_line: bool = False
    """Whether lists of features are paired line by line. Otherwise, like labels, they are looked up by key."""
    lenient: bool = False
    """Whether an utterance whose streams differ in length is left out, and `write` ignores streams it does not use."""
    max_unmatched: float
    max_frames: int | None = None
    numeric_keys: bool = False
    """Whether keys must be numbers, so that another format can be joined by its sequence ids."""


class SpeechSource(ChunkedSource):
    """Its sequences are utterances, or with `frame_mode` single frames. Labels are in memory; features may be paged."""

    defaults = SourceDefaults(randomize_auto=True, bounded_window=True)
    has_ids = True

    def __init__(
        self, streams: Sequence[Features | Labels], joining: JoinRules, frame_mode: bool, dtype: np.dtype
    ) -> None:
        features = [each for each in streams if isinstance(each, Features) and not each.given.expand_to_utterance]
        if not features:
            raise BrainpyError("the reader needs features with a frame for each step", streams[0].span)
        super().__init__(features[0].scp.path, features[0].scp.named_at, keep_in_memory=False)
        self.files = tuple(dict.fromkeys(path for each in (features[0], *streams) for path in each.files))
        self._leading, self._streams, self._joining = features, streams, joining
        self.frame_mode, self.dtype = frame_mode, dtype
        self._keys = np.zeros(0, object)
        self._lengths = self._chunk_starts = np.zeros(0, np.int64)
        self._features: dict[Features, list[Utterance]] = {}
        self._labels: dict[Labels, list[np.ndarray]] = {}
        """For each stream being read, an item for each utterance; likewise the features."""

    def streams(self) -> dict[str, StreamSpec]:
        specs: dict[str, StreamSpec] = {}
        for each in self._streams:
            if each.name in specs:
                raise BrainpyError(f"two deserializers have a stream for '{each.name}'", each.span)
            specs[each.name] = each.spec()
        return specs

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        joined = [each for each in self._streams if each.name in names or not (only_these and self._joining.lenient)]
        leader = next((each for each in self._leading if each in joined), self._leading[0])
        listed = leader.index()
        features = {leader: listed} | {
            each: self._pair(each, leader, listed) for each in joined if isinstance(each, Features) and each != leader
        }
        wanted = {each.key for each in listed}
        labels = {each: each.read(wanted) for each in joined if isinstance(each, Labels)}
        frames = {each: [u.frames if u else -1 for u in items] for each, items in features.items()} | {
            each: [len(items[u.key]) if u.key in items else -1 for u in listed] for each, items in labels.items()
        }
        kept = self._keep(leader, listed, frames, only_these)
        utterances = [listed[at] for at in kept]
        self._features = {each: [items[at] for at in kept] for each, items in features.items() if each.name in names}
        self._labels = {
            each: [items[u.key] for u in utterances] for each, items in labels.items() if each.name in names
        }
        self._keys = self._keys_of(leader, utterances)
        self._lengths = lengths = np.array([each.frames for each in utterances])
        chunks = chunk_numbers(np.array([each.frames for each in listed]), CHUNK_FRAMES + 1)[kept]
        self._chunk_starts = starts = np.append(np.flatnonzero(np.diff(chunks, prepend=-1)), len(kept))
        self.chunk_bounds = offsets_of(lengths)[starts] if self.frame_mode else starts
        self.start_scan()
        if not self.paged:
            self.whole = self._load(0, len(kept))
        if self.frame_mode:
            for first, end in pairwise(self.chunk_bounds.tolist()):
                yield SequenceIndex.of_samples(np.arange(first, end), names)
            return
        counts = {each.name: lengths if _expands(each) else np.array(all_)[kept] for each, all_ in frames.items()}
        longest = np.max(list(counts.values()), axis=0)
        yield SequenceIndex(self._keys, longest, counts, starts[:-1], lambda at: leader.scp.span(utterances[at].line))

    def load(self, chunk: int) -> UtteranceChunk:
        return self._load(*self._chunk_starts[chunk : chunk + 2])

    def size(self) -> int:
        return int(self._lengths.sum()) * 4 * sum(each.frame_dim for each in self._features if not _expands(each))

    def fetched_size(self) -> int:
        return int(self._lengths.sum()) * 4 * sum(each.dim for each in self._features)

    def fingerprint(self) -> dict[str, str]:
        """Digest the labels, and the features of the first and last chunks: all of them could take hours."""
        digest = hashlib.sha256(self._lengths.tobytes())
        for classes in (each for items in self._labels.values() for each in items):
            digest.update(classes.data)
        for chunk in sorted({0, len(self._chunk_starts) - 2}):
            first, end = self._chunk_starts[chunk : chunk + 2]
            for stream, items in self._features.items():
                digest.update(stream.read(items[first:end]).data)
        return {"corpus": f"{self._lengths.sum()} frames, SHA-256 {digest.hexdigest()[:16]}"}

    def _load(self, first: int, end: int) -> UtteranceChunk:
        streams: dict[Features | Labels, tuple[np.ndarray, np.ndarray]] = {}
        for features, items in self._features.items():
            streams[features] = features.read(items[first:end]), np.array([each.frames for each in items[first:end]])
        for labels, classes in self._labels.items():
            streams[labels] = np.concatenate(classes[first:end]), np.array(list(map(len, classes[first:end])))
        return UtteranceChunk(streams, self._lengths[first:end], self._keys[first:end], self.frame_mode, self.dtype)

    def _pair(self, stream: Features, leader: Features, listed: list[Utterance]) -> list:
        """Return the stream's entry for each of the leader's utterances, or None where it has none."""
        items = stream.index()
        if not self._joining.by_line:
            repeats = Counter(each.key for each in items)
            by_key = {each.key: each for each in items if repeats[each.key] == 1}
            return [by_key.get(each.key) for each in listed]
        if len(items) != len(listed):
            message = f"'{stream.scp.path}' lists {len(items)} utterances, but '{leader.scp.path}' {len(listed)}"
            raise BrainpyError(message, stream.scp.named_at, "lists of features are paired line by line")
        keys = {each.key for each in listed}
        if pair := next(((a, b) for a, b in zip(items, listed) if a.key != b.key and a.key in keys), None):
            message = f"lists of features are paired line by line, so '{pair[0].key}' goes with '{pair[1].key}'"
            log.warn(message, stream.scp.span(pair[0].line), f"put them in the order of '{leader.scp.path}'")
        return items

    def _keep(
        self, leader: Features, listed: list[Utterance], frames: dict[Features | Labels, list[int]], writing: bool
    ) -> list[int]:
        """Return the numbers of the usable utterances, and report the others. `frames` is -1 where one is missing."""
        joining, faults = self._joining, dict[int, str]()
        if not joining.lenient:
            repeats = Counter(each.key for each in listed)
            faults = {at: "is listed more than once" for at, each in enumerate(listed) if repeats[each.key] > 1}
        for stream, counts in frames.items():
            for at, (count, each) in enumerate(zip(counts, listed)):
                if count <= 0:
                    faults.setdefault(at, f"is not in '{stream.files[0]}'")
                elif count != each.frames and not _expands(stream) and (joining.lenient or self.frame_mode):
                    faults.setdefault(at, f"has {each.frames} frames, but {count} in '{stream.files[0]}'")
                    if writing or not joining.lenient:
                        raise leader.scp.error(each.line, f"'{each.key}' {faults[at]}")
        if len(faults) == len(listed) or len(faults) > (1 if writing else joining.max_unmatched) * len(listed):
            message, span, notes = _left_out(leader, listed, faults)
            hint = "streams are matched by an utterance's name, with its folders and without its extension"
            raise BrainpyError(f"too many utterances are unusable: {message}", span, hint, notes)
        for at, each in enumerate(listed):
            if joining.max_frames and each.frames > joining.max_frames:
                faults.setdefault(at, f"has {each.frames} frames, more than maxUtteranceLength")
        if faults:
            message, span, notes = _left_out(leader, listed, faults)
            if len(faults) == len(listed):
                raise BrainpyError(f"no utterance is usable: {message}", span, notes=notes)
            log.warn(f"utterances are left out: {message}", span, notes=notes)
        return [at for at in range(len(listed)) if at not in faults]

    def _keys_of(self, leader: Features, utterances: list[Utterance]) -> np.ndarray:
        if not self._joining.numeric_keys:
            return np.array([each.key for each in utterances], object)
        for each in utterances:
            if not (each.key.isascii() and each.key.isdigit() and len(each.key) < MAX_DIGITS):
                message = f"'{each.key}' must be a number, to match a sequence id of the other deserializers"
                raise leader.scp.error(each.line, message)
        return np.array([int(each.key) for each in utterances], np.uint64)


class UtteranceChunk:
    """Some utterances in memory. Each frame is held once, and its neighbours are stacked as it is selected.

    `streams` has the values of each stream end to end, and `[utterances]` of how many frames each has there.
    """

    def __init__(
        self,
        streams: dict[Features | Labels, tuple[np.ndarray, np.ndarray]],
        lengths: np.ndarray,
        keys: np.ndarray,
        frame_mode: bool,
        dtype: np.dtype,
    ) -> None:
        self._streams = {each: (values, counts, offsets_of(counts)) for each, (values, counts) in streams.items()}
        self._lengths, self._starts, self._keys = lengths, offsets_of(lengths), keys
        self._frame_mode, self._dtype = frame_mode, dtype

    def select(self, sequences: np.ndarray) -> Minibatch:
        chosen = np.searchsorted(self._starts, sequences, "right") - 1 if self._frame_mode else sequences
        streams = {}
        for stream, (values, counts, starts) in self._streams.items():
            if self._frame_mode:
                lengths, utterances, steps = np.ones(len(chosen), np.int64), chosen, sequences - self._starts[chosen]
            else:
                lengths = (self._lengths if _expands(stream) else counts)[chosen]
                which, steps = positions(lengths)
                utterances = chosen[which]
            if isinstance(stream, Labels):
                samples = stream.samples(values[starts[utterances] + steps], self._dtype)
            else:  # The only frame of `expandToUtterance` is repeated as the frames at the edges are.
                rows = context_rows(starts, utterances, steps, stream.context)
                samples = values.take(rows, axis=0).reshape(-1, stream.dim).astype(self._dtype, copy=False)
            streams[stream.name] = Stream(lengths, samples)
        return Minibatch(streams, self._keys[chosen])


def _expands(stream: Features | Labels) -> bool:
    return isinstance(stream, Features) and stream.given.expand_to_utterance


def _left_out(leader: Features, listed: list[Utterance], faults: dict[int, str]) -> tuple[str, Span, list[Note]]:
    """Describe the first faults, and point at the line of the very first."""
    named = sorted(faults)[:MAX_UTTERANCES_NAMED]
    notes = [Note(f"'{listed[at].key}' {faults[at]}") for at in named]
    return f"{len(faults)} of the {len(listed)} in '{leader.scp.path}'", leader.scp.span(listed[named[0]].line), notes
