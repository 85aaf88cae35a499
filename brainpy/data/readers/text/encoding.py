"""Turning fields of text into a network's streams and back, as a model's `Preprocessing` says."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy.data.preprocessing import Preprocessing
from brainpy.data.ragged import SparseRows, Stream, offsets_of, pointers_of, positions, ranges
from brainpy.data.readers.text.lines import ParsedBlock, commonest, lengths_of
from brainpy.data.readers.text.options import TextLayout, TextStreamOptions
from brainpy.data.readers.text.tokens import Subwords, Tokens, derive, split
from brainpy.data.text_blocks import TextBlock
from brainpy.data.vocabulary import Vocabulary
from brainpy.errors import BrainpyError

UNKNOWN_WORD = "<unk>"
USUAL_TITLES = frozenset(
    """answer category chunk class form id idx index input intent label labels lemma ner output phones pos pronunciation
    question review sentence sentiment source tag tags target text token tokens topic topics tweet word words""".split()  # noqa: SIM905
)

Columns = Mapping[int, pa.StringArray]
"""The fields of some rows, by the place of their column in the training file, from 0."""


class TextEncoding:
    """How a model reads text. Its streams hold `[tokens]` of indices, until `samples` makes them one-hot.

    A label that training did not see has the index after the last, and becomes a sample of zeros.
    """

    def __init__(self, preprocessing: Preprocessing) -> None:
        state = preprocessing.state
        self.target, self._words = preprocessing.target, preprocessing.vocabularies
        try:
            self.layout: TextLayout = state["layout"]
            self.width: int = state["width"]
            self.titles: list[str] = state["titles"]
            self.max_length: int | None = state["max_length"]
            self.streams = {name: TextStreamOptions(**stored) for name, stored in state["streams"].items()}
            self._definitions: dict[str, str] = state["tokenizers"]
        except (KeyError, TypeError, AttributeError) as error:
            message = f"the model reads text in a way that this release does not know ({error})"
            raise BrainpyError(message, hint="upgrade brainpy") from None

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {name: Vocabulary(words) for name, words in self._words.items()}

    @cached_property
    def subwords(self) -> dict[str, Subwords]:
        return {name: Subwords(definition) for name, definition in self._definitions.items()}

    def leader(self, name: str) -> str:
        """Return the stream whose settings a stream has: the one that it follows, or else itself."""
        return self.streams[name].next or name

    def settings(self, name: str) -> TextStreamOptions:
        return self.streams[self.leader(name)]

    def place(self, name: str) -> int:
        """Return the place of a stream's column in the training file, from 0."""
        column = self.settings(name).column
        return column - 1 if column > 0 else self.width + column

    def kind(self, name: str) -> str:
        """Return what a stream's fields are split into."""
        settings = self.settings(name)
        return settings.tokens or ("whole" if settings.label or self.layout == "conll" else "words")

    def marked(self, name: str) -> tuple[bool, bool]:
        """Tell whether a stream's sequences begin with the start token, and whether they close with the end token."""
        stream = self.streams[name]
        followed = any(other.next == name for other in self.streams.values())
        return stream.markers or followed, stream.markers or bool(stream.next)

    def markers(self, name: str) -> tuple[int, int]:
        """Return the indices of a stream's start and end tokens."""
        settings, vocabulary = self.settings(name), self.vocabularies[name]
        return vocabulary.index(settings.start_token), vocabulary.index(settings.end_token)

    def parse(self, block: TextBlock, header: bool | None = None) -> ParsedBlock:
        """Split a block into rows. Without `header`, a file's first row is a title if it has mostly columns' names."""
        parsed = ParsedBlock.parse(block, self.layout, self.width)
        if block.offset or not len(parsed.rows) or header is False:
            return parsed
        names = [field.lower() for field in parsed.row_fields(1)[0] if field]
        known = {title.lower() for title in self.titles}
        if len(names) > 1:
            known |= USUAL_TITLES | {name.lower() for name in self.streams}
        elif self.layout == "conll":
            known = set()
        if not (header or len(known.intersection(names)) > len(names) / 2):
            return parsed
        trained = [title.lower() for title in self.titles if title]
        if names != trained and sorted(names) == sorted(trained):
            message = f"the columns are in another order than in training, which had {', '.join(self.titles)}"
            raise BrainpyError(message, parsed.span(0))
        return parsed.with_titles()

    def unlabelled_widths(self, names: Collection[str], first: ParsedBlock) -> list[int] | None:
        """Return the widths that rows may have where the target is not needed, in a file that begins with `first`."""
        places = {self.place(name) for name in names}
        if not self.target or self.place(self.target) in places:
            return None
        if self.layout == "conll":
            return [commonest(first.widths)]
        return [self.width, self.width - 1, *[1] * (len(places) == 1)]

    def columns(self, parsed: ParsedBlock, names: Collection[str], widths: list[int] | None = None) -> Columns:
        """Take the columns of these streams, and refuse a row that lacks one or is not as wide as in training.

        With `unlabelled_widths`, a narrower row is taken to lack the target, and a lone field is the only input.
        """
        places = {self.place(name) for name in names}
        optional = {self.place(name) for name in self.streams if self.kind(name) == "set"}
        allowed = widths or [self.width, *[self.width - 1] * (self.width - 1 in optional)]
        if len(wrong := np.flatnonzero(~np.isin(parsed.widths, allowed))):
            raise self._wrong_width(parsed, int(wrong[0]), max(allowed))
        columns = {}
        for place in sorted(places):
            at: int | np.ndarray = place
            if widths:
                shifted = (parsed.widths < self.width) & (place > self.place(self.target))
                at = np.where((parsed.widths == 1) & (len(places) == 1), 0, place - shifted)
                if self.layout == "tsv" and self.place(self.target) == 0:
                    at = np.where(self._only_labels(parsed), place, at)
            columns[place] = parsed.column(at)
            if place not in optional and len(empty := np.flatnonzero(lengths_of(columns[place]) == 0)):
                name = next(name for name in names if self.place(name) == place)
                raise BrainpyError(f"column {place + 1}, for '{name}', is empty or missing", parsed.span(int(empty[0])))
        return columns

    def _only_labels(self, parsed: ParsedBlock) -> np.ndarray:
        """Return `[rows]`: whether each is a class and a tab, and so has lost its text and not its label."""
        lone = (parsed.widths == 1) & pc.match_substring(parsed.lines, "\t").to_numpy(False)[parsed.rows]
        if not (lone.any() and self.streams[self.target].label):
            return np.zeros_like(lone)
        return lone & pc.is_in(parsed.column(0), self._arrays[self.target]).to_numpy(False)

    def _wrong_width(self, parsed: ParsedBlock, row: int, width: int) -> BrainpyError:
        found = int(parsed.widths[row])
        hint = "a line has one token and its columns, and an empty line ends a sentence"
        if self.layout == "tsv":
            hint = "a field cannot hold a tab" if found > width else "put a tab between columns, and leave none empty"
        message = (
            f"this line has {found} column{'s' * (found != 1)}, where {width} {'are' if width > 1 else 'is'} expected"
        )
        return BrainpyError(message, parsed.span(row), hint)

    def tokens(self, columns: Columns, names: Collection[str]) -> dict[str, Tokens]:
        """Split the fields for those of the streams that have a vocabulary of their own making."""
        plain: dict[tuple[int, str], Tokens] = {}
        tokens = {}
        for name in {self.leader(name) for name in names} - self._definitions.keys():
            place, kind = key = self.place(name), self.kind(name)
            if key not in plain:
                plain[key] = split(columns[place], kind)
            tokens[name] = derive(plain[key], self.streams[name])
        return tokens

    def encode(self, columns: Columns, lengths: np.ndarray | None, names: Collection[str]) -> dict[str, Stream]:
        """Return a sequence of indices for each sentence. `lengths` has the rows of each, if a row is a token."""
        encoded = {}
        for name, tokens in self.tokens(columns, names).items():
            vocabulary = self.vocabularies[name]
            unknown = len(vocabulary) if self.streams[name].label else vocabulary.index(UNKNOWN_WORD)
            encoded[name] = tokens.lengths, vocabulary.indices(tokens.distinct.to_pylist(), unknown)[tokens.codes]
        for name in {self.leader(name) for name in names} & self._definitions.keys():
            fields = columns[self.place(name)]
            encoded[name] = self.subwords[name].encode(
                pc.utf8_lower(fields) if self.streams[name].lowercase else fields
            )
        streams = {}
        for name in names:
            counts, indices = encoded[self.leader(name)]
            stream = Stream(counts if lengths is None else lengths, indices)
            streams[name] = self._with_markers(name, self._truncated(name, stream))
        return streams

    def _truncated(self, name: str, stream: Stream) -> Stream:
        if self.layout != "tsv" or not self.max_length or self.kind(name) == "set":
            return stream
        lengths = np.minimum(stream.lengths, self.max_length - sum(self.marked(name)))
        return Stream(lengths, indices_of(stream)[ranges(offsets_of(stream.lengths)[:-1], lengths)])

    def _with_markers(self, name: str, stream: Stream) -> Stream:
        (opens, closes), indices = self.marked(name), indices_of(stream)
        lengths = stream.lengths + opens + closes
        if opens or closes:
            (start, end), bounds = self.markers(name), offsets_of(lengths)
            is_token, marked = np.ones(bounds[-1], bool), np.empty(bounds[-1], np.int32)
            for wanted, places, marker in ((opens, bounds[:-1], start), (closes, bounds[1:] - 1, end)):
                if wanted:
                    is_token[places], marked[places] = False, marker
            marked[is_token] = indices
            indices = marked
        return Stream(lengths, indices.astype(np.min_scalar_type(len(self._words[name]))))

    def pieces(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cut sentences of these lengths to `maxLength`. Return `[pieces]` twice: their sentences and lengths."""
        if self.layout == "tsv" or not self.max_length:
            return np.arange(len(lengths)), lengths
        sentence, number = positions(-(-lengths // self.max_length))
        return sentence, np.minimum(lengths[sentence] - number * self.max_length, self.max_length)

    def cut(self, streams: dict[str, Stream], parsed: ParsedBlock) -> tuple[np.ndarray, dict[str, Stream]]:
        """Cut long sentences into pieces. Return `[sequences]`, the sentence of each, and the streams of those."""
        lengths = np.array([self.sample_counts(name, stream) for name, stream in streams.items()])
        if len(empty := np.flatnonzero(lengths.min(axis=0) == 0)):
            raise BrainpyError("the tokenizer finds no token here", parsed.span(int(empty[0])))
        if self.layout == "tsv" or not self.max_length:
            return np.arange(lengths.shape[1]), streams
        if len(uneven := np.flatnonzero(np.ptp(lengths, axis=0))):
            message = "maxLength can cut only streams of equal length, and here they differ"
            raise BrainpyError(message, parsed.sentence_span(int(uneven[0])))
        sentences, pieces = self.pieces(lengths[0])
        return sentences, {name: Stream(pieces, stream.samples) for name, stream in streams.items()}

    def samples(self, name: str, stream: Stream, dtype: np.dtype) -> Stream:
        """Turn indices into the samples that the network reads."""
        indices, dim = indices_of(stream).astype(np.int32), len(self._words[name])
        if not self.streams[name].label:
            return Stream(stream.lengths, SparseRows.one_hot(indices, dim, dtype))
        seen = indices < dim
        if self.kind(name) != "set":
            return Stream(stream.lengths, SparseRows.one_hot(indices, dim, dtype, known=seen))
        rows, indices = np.divmod(np.unique((positions(stream.lengths)[0] * dim + indices)[seen]), dim)
        pointers = pointers_of(np.bincount(rows, minlength=len(stream.lengths)))
        return Stream.of_samples(SparseRows(pointers, indices.astype(np.int32), np.ones(len(rows), dtype), dim))

    def sample_counts(self, name: str, stream: Stream) -> np.ndarray:
        """Return `[sequences]`: how many samples `samples` makes of each."""
        return np.ones_like(stream.lengths) if self.kind(name) == "set" else stream.lengths

    @cached_property
    def _arrays(self) -> dict[str, pa.StringArray]:
        return {name: pa.array(words, pa.string()) for name, words in self._words.items()}

    def words(self, name: str, indices: np.ndarray) -> pa.StringArray:
        return self._arrays[name].take(indices)

    def spell(self, name: str, lengths: np.ndarray, indices: np.ndarray, markers: bool = False) -> pa.StringArray:
        """Return `[sequences]` of texts for indices that lie end to end, by default without their markers."""
        if not markers and any(self.marked(name)):
            kept = ~np.isin(indices, self.markers(name))
            lengths, indices = np.diff(offsets_of(kept)[offsets_of(lengths)]), indices[kept]
        if subwords := self.subwords.get(self.leader(name)):
            return pa.array(subwords.decode(listed(lengths, pa.array(indices)).to_pylist()), pa.string())
        return pc.binary_join(
            listed(lengths, self.words(name, indices)), "" if self.kind(name) == "characters" else " "
        )


def indices_of(stream: Stream) -> np.ndarray:
    assert isinstance(stream.samples, np.ndarray)
    return stream.samples


def listed(lengths: np.ndarray, values: Any) -> pa.ListArray:
    """Group values that lie end to end."""
    return pa.ListArray.from_arrays(offsets_of(lengths).astype(np.int32), values)
