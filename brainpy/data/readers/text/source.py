"""`TextReader`: text as streams of one-hot tokens, with vocabularies from the training file."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from brainpy import log
from brainpy.config import Block
from brainpy.data.holdout import uniform_draws
from brainpy.data.minibatch import Minibatch
from brainpy.data.preprocessing import Preprocessing
from brainpy.data.ragged import Stream, positions
from brainpy.data.readers.text import fitting
from brainpy.data.readers.text.encoding import UNKNOWN_WORD, TextEncoding, indices_of
from brainpy.data.readers.text.lines import ParsedBlock, commonest
from brainpy.data.readers.text.options import TextLayout, TextOptions, read_streams
from brainpy.data.readers.text.prediction import TextPredictor
from brainpy.data.readers.text.tokens import Tokens
from brainpy.data.source import (
    DEFAULT_CHUNK_SIZE,
    ChunkedSource,
    FittedSource,
    SequenceIndex,
    SourceDefaults,
    StreamSpec,
    reading,
)
from brainpy.data.text_blocks import TextBlock, read_blocks
from brainpy.data.threads import map_in_threads
from brainpy.errors import BrainpyError, Span

DEFAULT_UNKNOWN_RATE = 0.01
"""Enough to train the unknown word where no word is rare, and too little to hinder learning the others."""
RARE_WORD_WEIGHT = 0.25
"""A word that occurs n times is also read as unknown at the rate 0.25 / (0.25 + n)."""
MIN_LABELS_TO_DOUBT_TITLE = 100
"""Among so many labels, one that only the first row has is as likely the column's name."""


class TextSource(ChunkedSource, FittedSource):
    reader_type = "TextReader"
    predictor = TextPredictor
    defaults = SourceDefaults(byte_window=True)

    def __init__(self, block: Block, dtype: np.dtype, seed: int) -> None:
        self.options = block.read(TextOptions)
        super().__init__(self.options.file, self.options.span("file"), self.options.keep_data_in_memory)
        self._block, self._dtype, self._seed = block, dtype, seed
        self._given = read_streams(block)
        self._names: list[str] = []
        self._widths: list[int] | None = None
        self._warned: set[str] = set()
        self._chunk_origins: list[tuple[int, int]] = []
        """Each chunk's offset and first line."""
        self._unknown_rates: dict[str, np.ndarray] = {}
        """For some streams, how often training reads each word as unknown."""

    def fit(self, loaded: Preprocessing | None) -> Preprocessing:
        if loaded and not (self.is_training and self._given):
            return loaded
        if not self._given:
            raise self._block.missing("input", "a block for each input of the network, as in words = { column = 1 }")
        if not (layout := self.options.layout):
            raise self._block.missing("layout", '"lines", "conll" or "tsv"')
        draft, first = self._draft(layout)
        fitting.check_streams(TextEncoding(draft), self._given, first)
        vocabularies = draft.vocabularies
        for name in (name for name, given in self._given.items() if not given.next):
            if loaded and name in loaded.vocabularies:
                vocabularies[name] = fitting.keep_stream(name, self._given[name], loaded, draft)
            elif words := fitting.given_vocabulary(name, self._given[name], draft):
                vocabularies[name] = words
        encoding = TextEncoding(draft)
        if lacking := [name for name in self._given if encoding.leader(name) == name and name not in vocabularies]:
            counts = self._count(encoding, lacking)
            for name in lacking:
                if self._given[name].label:
                    fitting.check_labels(name, self._given[name], counts[name], self.path)
                    self._check_first_label(first, encoding.place(name), counts[name])
                vocabularies[name] = fitting.build_vocabulary(name, counts[name], self._given[name], encoding)
        for name in self._given:
            vocabularies[name] = vocabularies[encoding.leader(name)]
            draft.shapes[name] = [len(vocabularies[name])]
        return draft

    def use(self, preprocessing: Preprocessing) -> None:
        self._encoding = encoding = TextEncoding(preprocessing)
        hint = "the model knows how to read its text, so only readerType and file are needed here"
        fitting.require_same(self.options, "layout", encoding.layout, hint)
        for name in self._given.keys() & encoding.streams.keys():
            for field in self._given[name].stored().keys() - {"defines_mb_size"}:
                fitting.require_same(self._given[name], field, getattr(encoding.streams[name], field), hint)
        encoding.max_length = self.options.max_length or encoding.max_length
        settings = [*self._given.items(), *encoding.streams.items()]
        self.defining_stream = next((name for name, each in settings if each.defines_mb_size), None)

    def streams(self) -> dict[str, StreamSpec]:
        encoding, streams = self._encoding, {}
        for name, vocabulary in encoding.vocabularies.items():
            span = self._given[name].block_span if name in self._given else self.span
            origin = f"column {encoding.place(name) + 1}, vocabulary {zlib.crc32(vocabulary.text().encode()):08x}"
            streams[name] = StreamSpec(len(vocabulary), True, origin, span)
        return streams

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        self.start_scan()
        encoding, self._names, self._chunk_origins = self._encoding, list(names), []
        self._widths = encoding.unlabelled_widths(names, self._first_block(encoding)) if only_these else None
        counts = {name: np.zeros(len(encoding.vocabularies[name]) + 1, int) for name in names}
        kept, chunk_bounds, total = [], [], 0
        for parsed, sentences, part in map_in_threads(self._encode, self._blocks(encoding.layout)):
            if not len(sentences):
                continue
            part.keys = numbers = np.arange(total, total + len(sentences))
            offset = parsed.block.offset
            if opens := not total or offset - self._chunk_origins[-1][0] >= DEFAULT_CHUNK_SIZE:
                self._chunk_origins.append((offset, parsed.block.first_line))
                chunk_bounds.append(total)
            total += len(sentences)
            self._tally(parsed, sentences, part, counts)
            if not self.paged:
                kept.append(part)
            samples = {name: encoding.sample_counts(name, stream) for name, stream in part.streams.items()}
            lengths = samples.get(self.defining_stream or "", np.max([*samples.values()], axis=0))
            locate = partial(_sentence_span, parsed, sentences)
            yield SequenceIndex(numbers, lengths, samples, np.zeros(int(opens), np.int64), locate)
        if not total:
            raise self._empty()
        self.chunk_bounds = np.array([*chunk_bounds, total])
        self.whole = None if self.paged else Minibatch.concatenate(kept)
        self._unknown_rates = {name: rates for name in names if (rates := self._rates(name, counts)) is not None}

    def load(self, chunk: int) -> Minibatch:
        (offset, line), *later = self._chunk_origins[chunk : chunk + 2]
        blocks = self._blocks(self._encoding.layout, offset, line, later[0][0] if later else None)
        parts = [part for _, _, part in map_in_threads(self._encode, blocks)]
        first, last = self.chunk_bounds[chunk : chunk + 2]
        if sum(len(part.streams[self._names[0]].lengths) for part in parts) != last - first:
            raise self.changed()
        return Minibatch(Minibatch.concatenate(parts).streams, np.arange(first, last))

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        taken = super().take(sequences, sweep)
        for name, stream in taken.streams.items():
            if name in self._unknown_rates:
                stream = self._with_unknown_words(name, stream, sequences, sweep)
            taken.streams[name] = self._encoding.samples(name, stream, self._dtype)
        return taken

    def _draft(self, layout: TextLayout) -> tuple[Preprocessing, ParsedBlock]:
        """Return the preprocessing without its vocabularies, and the first rows of data."""
        streams = {name: given.stored() for name, given in self._given.items()}
        state: dict[str, Any] = {"layout": layout, "width": 0, "titles": [], "max_length": self.options.max_length}
        state |= {"streams": streams, "tokenizers": {}}
        draft = Preprocessing(self.reader_type, {}, {}, fitting.choose_target(self._given), state)
        encoding = TextEncoding(draft)
        first = self._first_block(encoding)
        # Sets may be empty, so a last column of them need not show in most rows.
        sets = [given.column for name, given in self._given.items() if encoding.kind(name) == "set"]
        width = int(first.widths.max()) if any(column < 0 for column in sets) else max([commonest(first.widths), *sets])
        draft.state.update(width=width, titles=first.titles)
        return draft, first

    def _blocks(
        self, layout: TextLayout, offset: int = 0, line: int = 1, end: int | None = None
    ) -> Iterator[TextBlock]:
        """Read the file, or the part of it from an offset and its line on."""
        with reading(self.path, self.span) as file:
            file.seek(offset)
            path, conll = str(self.path), layout == "conll"
            yield from read_blocks(file.read, path, at_blank_lines=conll, offset=offset, first_line=line, end=end)

    def _first_block(self, encoding: TextEncoding) -> ParsedBlock:
        for block in self._blocks(encoding.layout):
            if len((parsed := encoding.parse(block, self.options.header)).rows):
                return parsed
        raise self._empty()

    def _empty(self) -> BrainpyError:
        return BrainpyError(f"'{self.path}' is empty: it has no text", self.span)

    def _count(self, encoding: TextEncoding, names: list[str]) -> dict[str, Counter[str]]:
        if not self.is_training:
            message = f"the network has no vocabulary for '{names[0]}', and only training builds one"
            hint = "load a trained model, or give the stream a vocabularyFile or a tokenizer"
            raise BrainpyError(message, self._given[names[0]].block_span, hint)

        def split(block: TextBlock) -> tuple[dict[str, Tokens], np.ndarray | None]:
            parsed = encoding.parse(block, self.options.header)
            return encoding.tokens(encoding.columns(parsed, names), names), parsed.lengths

        return fitting.count_tokens(encoding, map_in_threads(split, self._blocks(encoding.layout)), self.is_training)

    def _check_first_label(self, first: ParsedBlock, place: int, counts: Counter[str]) -> None:
        """Refuse to guess whether a first row whose label is like no other is an example."""
        if self.options.header is not None or first.titles or counts.total() < MIN_LABELS_TO_DOUBT_TITLE:
            return
        label = first.column(place)[0].as_py()
        if [each for each in counts if counts[each] == 1] == [label]:
            hint = "add header = true to the reader if it names the columns, or else header = false"
            raise BrainpyError(f"only the first row has the label '{label}'", first.span(0), hint)

    def _encode(self, block: TextBlock) -> tuple[ParsedBlock, np.ndarray, Minibatch]:
        """Return the rows, `[sequences]` with the sentence that each is or is a piece of, and their indices."""
        encoding = self._encoding
        parsed = encoding.parse(block, self.options.header)
        columns = encoding.columns(parsed, self._names, self._widths)
        sentences, streams = encoding.cut(encoding.encode(columns, parsed.lengths, self._names), parsed)
        return parsed, sentences, Minibatch(streams)

    def _tally(
        self, parsed: ParsedBlock, sentences: np.ndarray, part: Minibatch, counts: dict[str, np.ndarray]
    ) -> None:
        """Count the indices of the training sequences, and report labels that the model does not have."""
        assert part.keys is not None
        trained = self.is_training(part.keys) if self.is_training else np.zeros(len(sentences), bool)
        for name, stream in part.streams.items():
            indices, is_trained = indices_of(stream), np.repeat(trained, stream.lengths)
            counts[name] += np.bincount(indices[is_trained], minlength=len(counts[name]))
            unseen = indices == len(counts[name]) - 1
            refused = bool((unseen & is_trained).any())
            if refused or (unseen.any() and name not in self._warned):
                at = int((unseen & is_trained if refused else unseen).argmax())
                row = at if parsed.lengths is not None else int(sentences[positions(stream.lengths)[0][at]])
                if refused:
                    hint = "add it to the vocabularyFile; for other classes than a loaded model's, rename the stream"
                    raise BrainpyError(f"this label is none of the classes of '{name}'", parsed.span(row), hint)
                self._warned.add(name)
                effect = "are left out" if self._encoding.kind(name) == "set" else "count as errors and add no loss"
                log.warn(f"training had no such label for '{name}'; such labels {effect}", parsed.span(row))

    def _rates(self, name: str, counts: dict[str, np.ndarray]) -> np.ndarray | None:
        """Return `[words]`: how often training is to read each word of a stream as unknown."""
        encoding, leader = self._encoding, self._encoding.leader(name)
        settings = encoding.streams[leader]
        if not self.is_training or settings.label or settings.unknown_rate == 0 or leader in encoding.subwords:
            return None
        found, rate = counts.get(leader, counts[name])[:-1], settings.unknown_rate
        if rate is None and encoding.target and encoding.leader(encoding.target) == leader:
            # More unknown words than the data has would distort what the network learns to predict.
            if found[encoding.vocabularies[name].index(UNKNOWN_WORD)]:
                return None
            rate = 0
        rates = np.maximum(
            RARE_WORD_WEIGHT / (RARE_WORD_WEIGHT + found), DEFAULT_UNKNOWN_RATE if rate is None else rate
        )
        if any(encoding.marked(name)):
            rates[list(encoding.markers(name))] = 0
        return rates

    def _with_unknown_words(self, name: str, stream: Stream, sequences: np.ndarray, sweep: int) -> Stream:
        """Replace some tokens. Which ones depends on the seed, the sweep and their place, and on nothing else."""
        assert self.is_training
        encoding, indices = self._encoding, indices_of(stream)
        sequence, step = positions(stream.lengths)
        places = (sequences[sequence].astype(np.int64) << 32) + step + bool(encoding.streams[name].next)
        draws = uniform_draws(places, self._seed, sweep, zlib.crc32(encoding.leader(name).encode()))
        replaced = (draws < self._unknown_rates[name][indices]) & self.is_training(sequences)[sequence]
        return Stream(stream.lengths, np.where(replaced, encoding.vocabularies[name].index(UNKNOWN_WORD), indices))


def _sentence_span(parsed: ParsedBlock, sentences: np.ndarray, sequence: int) -> Span:
    return parsed.sentence_span(int(sentences[sequence]))
